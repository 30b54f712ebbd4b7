/* One libFuzzer target for all parsers, selected with `--parser=NAME`. Each input runs through the
 * whole pipeline and must produce a result or an input error.
 *
 * An input is the model file, so the command can replay it. The exception is a SavedModel, whose
 * files are fields 1, 2 and 3 of a protobuf message. Files are written to the current directory. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/table.h"
#include "codecs/protobuf.h"
#include "netfold/netfold.h"

static const char layers[] = "graph main(%x: f32[1,4,8,8], %i: i32[n]) {\n"
                             "  %w: f32[4,4,3,3] = const 0.5\n"
                             "  %c = conv %x, %w groups=1 filter=[0,1,2,3] "
                             "strides=[1,1] dilations=[1,1] pads=[1,1,1,1]\n"
                             "  %r = tanh %c\n"
                             "  %y = transpose %r perm=[0,2,3,1]\n"
                             "  %j = add %i, %i\n"
                             "  return %y, %j\n"
                             "}\n";

static const char identity[] = "graph main(%x: f32[*]) {\n  return %x\n}\n";

static NfModel wrap_model_bytes(Str bytes)
{
    return (NfModel){.bytes = {bytes.data, bytes.size}};
}

static void write_file(const char *path, Str bytes)
{
    FILE *file = fopen(path, "wb");
    if (!file || (bytes.size && !fwrite(bytes.data, bytes.size, 1, file)) || fclose(file) != 0) {
        perror(path);
        abort();
    }
}

/* The route is a hash of `input`, so mutation covers all routes and a failure is reproducible. */
static NfStatus convert_on_hashed_route(NfJob *job, NfModel model, Str input)
{
    static const struct {
        const char *format, *option, *value;
    } routes[] = {
        {"onnx"},
        {"onnx", "json"},
        {"onnx", "target", "ort"},
        {"onnx", "opset", "13"},
        {"onnx", "fp16"},
        {"tflite"},
        {"tflite", "json"},
        {"tflite", "quantize", "weights"},
        {"tflite", "report", "report.html"},
        {"circle"},
        {"nf"},
        {"dot"},
    };
    size_t route = (hash_bytes(0, input.data, input.size) >> 32) % COUNT_OF(routes);
    if (routes[route].option && nf_set(job, routes[route].option, routes[route].value) != NF_OK)
        abort();
    /* The summary would evaluate the model, which can take unbounded time. */
    if (str_is(STR("quantize"), routes[route].option ?: ""))
        nf_set(job, "quiet", NULL);
    if (getenv("NETFOLD_FUZZ_ROUTE"))
        fprintf(stderr, "to %s, option %s %s\n", routes[route].format, routes[route].option ?: "-",
                routes[route].value ?: "");
    NfBytes result;
    return nf_convert_memory(job, model, routes[route].format, &result);
}

static NfStatus fuzz_model(NfJob *job, Str input)
{
    return convert_on_hashed_route(job, wrap_model_bytes(input), input);
}

/* This format is detected only by its extension. */
static NfStatus fuzz_text_form(NfJob *job, Str input)
{
    write_file("input.nf", input);
    return convert_on_hashed_route(job, (NfModel){"input.nf"}, input);
}

typedef struct Packed {
    Context *cx;
    Str bytes;
} Packed;

static void unpack_saved_model(void *data)
{
    static const char *const paths[] = {"saved/saved_model.pb", "saved/variables/variables.index",
                                        "saved/variables/variables.data-00000-of-00001"};
    const Packed *packed = data;
    mkdir("saved", S_IRWXU);
    mkdir("saved/variables", S_IRWXU);
    for (uint32_t i = 0; i < COUNT_OF(paths); i++)
        write_file(paths[i], proto_get_bytes(packed->cx, packed->bytes, i + 1));
}

static NfStatus fuzz_saved_model(NfJob *job, Str input)
{
    Packed packed = {context_new(), input};
    NfStatus status = call_protected(packed.cx, unpack_saved_model, &packed);
    context_free(packed.cx);
    return status == NF_OK ? convert_on_hashed_route(job, (NfModel){"saved"}, input) : NF_OK;
}

static NfStatus fuzz_profile(NfJob *job, Str input)
{
    write_file("chip.profile", input);
    nf_set(job, "target", "chip.profile");
    return convert_on_hashed_route(job, wrap_model_bytes(str_from(layers)), input);
}

static NfStatus fuzz_npy(NfJob *job, Str input)
{
    write_file("input.npy", input);
    nf_set(job, "data", "input.npy");
    return nf_run(job, wrap_model_bytes(str_from(identity)), NULL);
}

static const struct Parser {
    const char *option;
    NfStatus (*run)(NfJob *job, Str input);
    Mutator *mutate;
} parsers[] =
    {
        {"--parser=onnx", fuzz_model, mutate_protobuf},
        {"--parser=graphdef", fuzz_model, mutate_protobuf},
        {"--parser=pbtxt", fuzz_model, mutate_text},
        {"--parser=savedmodel", fuzz_saved_model, mutate_protobuf},
        {"--parser=tflite", fuzz_model, mutate_words},
        {"--parser=text", fuzz_text_form, mutate_text},
        {"--parser=profile", fuzz_profile, mutate_text},
        {"--parser=npy", fuzz_npy, mutate_text},
},
  *parser;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    for (int i = 1; i < *argc; i++)
        for (size_t k = 0; k < COUNT_OF(parsers); k++)
            if (strcmp((*argv)[i], parsers[k].option) == 0)
                parser = &parsers[k];
    if (!parser) {
        fputs("give one of\n", stderr);
        for (size_t k = 0; k < COUNT_OF(parsers); k++)
            fprintf(stderr, "  %s\n", parsers[k].option);
        exit(2);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    NfJob *job = nf_job_new();
    NfStatus status = parser->run(job, (Str){(const char *)data, size});
    if (status == NF_INTERNAL || status == NF_NO_MEMORY || (status && !*nf_error(job))) {
        fprintf(stderr, "wrong kind of failure: %s\n", nf_error(job));
        abort();
    }
    nf_job_free(job);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    if (rand_r(&seed) % 4 == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    return parser->mutate(data, size, capacity, &seed);
}
