/* The public functions that run a command. */
#include "commands/commands.h"
#include "api/job.h"
#include "api/tensors.h"
#include "verify/verification.h"

/* The arguments of one public function, which uses a subset of them. */
typedef struct Arguments {
    NfModel models[2];
    int model_count;
    const char *text;

    void *result;
} Arguments;

static ModelLocation get_model_location(NfModel model)
{
    return (ModelLocation){model.path,
                           model.path ? (Str){0} : (Str){model.bytes.data, model.bytes.size}};
}

static void call_convert_to_file(Session *session, void *data)
{
    const Arguments *arguments = data;
    convert_to_file(session, get_model_location(arguments->models[0]), arguments->text);
}

NfStatus nf_convert_model(NfJob *job, NfModel source, const char *destination)
{
    return job_run_session(job, call_convert_to_file, &(Arguments){{source}, .text = destination});
}

NfStatus nf_convert(NfJob *job, const char *source, const char *destination)
{
    return nf_convert_model(job, (NfModel){source}, destination);
}

static void call_convert_to_memory(Session *session, void *data)
{
    const Arguments *arguments = data;
    *(NfBytes *)arguments->result =
        convert_to_memory(session, get_model_location(arguments->models[0]), arguments->text);
}

NfStatus nf_convert_memory(NfJob *job, NfModel source, const char *format, NfBytes *result)
{
    *result = (NfBytes){0};
    return job_run_session(job, call_convert_to_memory,
                           &(Arguments){{source}, .text = format, .result = result});
}

static void call_run_model(Session *session, void *data)
{
    const Arguments *arguments = data;
    NamedTensors outputs = run_model(session, get_model_location(arguments->models[0]));
    if (arguments->result)
        *(NfTensors *)arguments->result = export_tensors(session, outputs);
}

NfStatus nf_run(NfJob *job, NfModel model, NfTensors *outputs)
{
    if (outputs)
        *outputs = (NfTensors){0};
    return job_run_session(job, call_run_model, &(Arguments){{model}, .result = outputs});
}

static void call_generate_inputs(Session *session, void *data)
{
    const Arguments *arguments = data;
    NamedTensors inputs = generate_random_inputs(session, get_model_location(arguments->models[0]));
    *(NfTensors *)arguments->result = export_tensors(session, inputs);
}

NfStatus nf_random_inputs(NfJob *job, NfModel model, NfTensors *inputs)
{
    *inputs = (NfTensors){0};
    return job_run_session(job, call_generate_inputs, &(Arguments){{model}, .result = inputs});
}

static void call_verify_models(Session *session, void *data)
{
    const NfModel *models = data;
    verify_models(session, get_model_location(models[0]), get_model_location(models[1]));
}

NfStatus nf_verify(NfJob *job, NfModel first, NfModel second)
{
    return job_run_session(job, call_verify_models, (NfModel[]){first, second});
}

static void call_verify_tensors(Session *session, void *data)
{
    const NfTensors *lists = data;
    NamedTensors expected = {0}, actual = {0};
    import_tensors(&session->arena, lists[0], &expected);
    import_tensors(&session->arena, lists[1], &actual);
    verify_tensors(session, expected, actual);
}

NfStatus nf_compare(NfJob *job, NfTensors expected, NfTensors actual)
{
    return job_run_session(job, call_verify_tensors, (NfTensors[]){expected, actual});
}

static void call_describe_models(Session *session, void *data)
{
    const Arguments *arguments = data;
    ModelLocation models[] = {get_model_location(arguments->models[0]),
                              get_model_location(arguments->models[1])};
    describe_models(session, models, arguments->model_count);
}

NfStatus nf_info(NfJob *job, NfModel model)
{
    return job_run_session(job, call_describe_models, &(Arguments){{model}, 1});
}

NfStatus nf_diff(NfJob *job, NfModel first, NfModel second)
{
    return job_run_session(job, call_describe_models, &(Arguments){{first, second}, 2});
}

static void call_print_list(Session *session, void *data)
{
    print_list(session, *(const char **)data);
}

NfStatus nf_list(NfJob *job, const char *what)
{
    return job_run_session(job, call_print_list, &what);
}
