/* Signatures: named entry points, which give their own names to a subgraph's ports. */
#include "formats/tflite/signatures.h"

#include <stdlib.h>

#define DEFAULT_SIGNATURE STR("serving_default")

/* Maps tensor indices to ports. TensorFlow 2.5 added a QUANTIZE or DEQUANTIZE at each port of an
 * int8 model and left the signature on the inner tensor, so that stands for the port too. */
static Table index_ports(Arena *arena, Ports *ports, Str tensors, TensorPairs conversions,
                         bool are_inputs)
{
    Table by_tensor = {.arena = arena};
    for (size_t i = ports->count; i--;)
        *map_get_slot(&by_tensor, (Str){tensors.data + 4 * i, 4}) = &ports->items[i];
    FOR_EACH (pair, conversions) {
        Port *port = map_get(&by_tensor, are_inputs ? pair->inputs : pair->outputs);
        Str inner = are_inputs ? pair->outputs : pair->inputs;
        if (port && !map_get(&by_tensor, inner))
            *map_get_slot(&by_tensor, inner) = port;
    }
    return by_tensor;
}

static void read_aliases(Graph *graph, Str key, const FlatList *aliases, Table by_tensor)
{
    Model *model = graph->model;
    for (uint32_t position = 0; position < aliases->count; position++) {
        FlatTable alias = flat_list_get_table(aliases, position);
        uint32_t tensor = (uint32_t)flat_get_uint(&alias, ALIAS_TENSOR, 4);
        Str name = flat_get_vector(&alias, ALIAS_NAME, 1);
        Port *port = map_get(&by_tensor, (Str){(const char *)&tensor, sizeof tensor});
        if (!port) {
            add_note(model->cx,
                     "dropped \"" STR_FMT "\" from the signature \"" STR_FMT
                     "\": tensor %u is not an input or output",
                     STR_ARG(name), STR_ARG(key), tensor);
            continue;
        }
        Buffer bytes = {.cx = model->cx};
        buffer_append(&bytes, (Str){(const char *)&position, sizeof position});
        buffer_printf(&bytes, STR_FMT "%c" STR_FMT, STR_ARG(key), 0, STR_ARG(name));
        annotation_add(model, &port->annotations, ALIAS_KEY,
                       str_copy(model->arena, buffer_get_str(&bytes)));
        buffer_release(&bytes);
    }
}

void signature_annotate_graph(Graph *graph, const FlatTable *signature, Str inputs, Str outputs,
                              TensorPairs conversions)
{
    Arena *arena = graph->model->arena;
    Str key = flat_get_vector(signature, SIGNATURE_KEY, 1);
    FlatList aliases = flat_get_list(signature, SIGNATURE_INPUTS);
    annotation_add(graph->model, &graph->annotations, SIGNATURE_KEY_KEY, key);
    read_aliases(graph, key, &aliases,
                 index_ports(arena, &graph->inputs, inputs, conversions, true));
    aliases = flat_get_list(signature, SIGNATURE_OUTPUTS);
    read_aliases(graph, key, &aliases,
                 index_ports(arena, &graph->outputs, outputs, conversions, false));
}

typedef struct Alias {
    uint64_t position;
    Str name;
    int32_t tensor;
} Alias;

typedef ARRAY(Alias) Aliases;

static void collect_aliases(Arena *arena, Aliases *aliases, const Port *port, Str key,
                            int32_t tensor)
{
    for (const Annotation *found = annotation_find(port->annotations, ALIAS_KEY); found;
         found = annotation_find(found->next, ALIAS_KEY)) {
        REQUIRE(arena->cx, found->bytes.size > 4,
                "the annotation tfl.alias has %zu bytes; expected more than 4", found->bytes.size);
        Str rest = {found->bytes.data + 4, found->bytes.size - 4};
        if (str_is_equal(str_take_until(&rest, 0), key))
            PUSH(arena, *aliases,
                 (Alias){(uint32_t)flat_get_item(found->bytes, 0, 4), rest, tensor});
    }
}

static int compare_aliases(const void *a, const void *b)
{
    const Alias *first = a, *second = b;
    if (first->position != second->position)
        return first->position < second->position ? -1 : 1;
    return str_compare(first->name, second->name);
}

/* A port that the source's signature does not name keeps its own name, and follows the others. */
static FlatRef add_aliases(FlatBuilder *out, Arena *arena, Str key, const Ports *ports,
                           const int32_t *tensors)
{
    Aliases aliases = {0};
    for (size_t i = 0; i < ports->count; i++) {
        size_t before = aliases.count;
        collect_aliases(arena, &aliases, &ports->items[i], key, tensors[i]);
        if (aliases.count == before)
            PUSH(arena, aliases,
                 (Alias){(uint64_t)UINT32_MAX + i, ports->items[i].name, tensors[i]});
    }
    if (aliases.count)
        qsort(aliases.items, aliases.count, sizeof(Alias), compare_aliases);
    FlatRef *items = NEW_ARRAY(arena, FlatRef, aliases.count);
    for (size_t i = 0; i < aliases.count; i++) {
        FlatRef name = flat_add_string(out, aliases.items[i].name);
        items[i] = FLAT_TABLE(out, flat_reference(name), flat_scalar(4, aliases.items[i].tensor));
    }
    return flat_add_list(out, items, aliases.count);
}

static FlatRef add_signature(FlatBuilder *out, Arena *arena, Str key, const Graph *graph,
                             size_t index, const int32_t *tensors)
{
    FlatRef inputs = add_aliases(out, arena, key, &graph->inputs, tensors);
    FlatRef outputs = add_aliases(out, arena, key, &graph->outputs, tensors + graph->inputs.count);
    FlatRef name = flat_add_string(out, key);
    return FLAT_TABLE(
        out, [SIGNATURE_INPUTS] = flat_reference(inputs),
        [SIGNATURE_OUTPUTS] = flat_reference(outputs), [SIGNATURE_KEY] = flat_reference(name),
        [SIGNATURE_SUBGRAPH] = flat_nonzero_scalar(4, (int64_t)index));
}

FlatRef signatures_add(FlatBuilder *out, Arena *arena, const Model *model, int32_t *const *tensors)
{
    ARRAY(FlatRef) items = {0};
    for (size_t i = 0; i < model->graphs.count; i++) {
        const Graph *graph = model->graphs.items[i];
        for (const Annotation *key = annotation_find(graph->annotations, SIGNATURE_KEY_KEY); key;
             key = annotation_find(key->next, SIGNATURE_KEY_KEY))
            PUSH(arena, items, add_signature(out, arena, key->bytes, graph, i, tensors[i]));
    }
    if (!items.count)
        PUSH(arena, items,
             add_signature(out, arena, DEFAULT_SIGNATURE, model->graphs.items[0], 0, tensors[0]));
    return flat_add_list(out, items.items, items.count);
}
