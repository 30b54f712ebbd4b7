/* Operators and their payloads. A payload is a FlatBuffer whose root is an Operator table with
 * further slots in place of the indices into the model. */
#include "formats/tflite/operator.h"

enum { PAYLOAD_VERSION = OPERATOR_SLOTS, PAYLOAD_LOWERED, PAYLOAD_CUSTOM_NAME, PAYLOAD_SLOTS };

Operator operator_new(BuiltinId id)
{
    const Builtin *builtin = &builtins[id];
    return (Operator){builtin, .version = 1, .is_lowered = true,
                      .has_options = builtin->options->tag};
}

static int find_option_slot(const Operator *op, OptionId id)
{
    for (int slot = 0; slot < MAX_NAMED_OPTIONS; slot++)
        if (op->builtin->options->option_ids[slot] == id)
            return slot;
    return -1;
}

static int64_t get_option_default(OptionId id)
{
    return (id >= OPTION_DILATION_D && id <= OPTION_DILATION_W) ||
           id == OPTION_POWER_OF_TWO_SCALES || id == OPTION_TIME_MAJOR_BY_DEFAULT;
}

int64_t get_option(const Operator *op, OptionId id)
{
    int slot = find_option_slot(op, id);
    return slot >= 0 && op->options[slot].present ? op->options[slot].number
                                                  : get_option_default(id);
}

float get_float_option(const Operator *op, OptionId id)
{
    int32_t bits = (int32_t)get_option(op, id);
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

Str get_vector_option(const Operator *op, OptionId id)
{
    int slot = find_option_slot(op, id);
    return slot >= 0 ? op->options[slot].vector : (Str){0};
}

void set_option(Operator *op, OptionId id, int64_t number)
{
    int slot = find_option_slot(op, id);
    if (slot >= 0)
        op->options[slot] = (Option){number != get_option_default(id), number};
}

void set_float_option(Operator *op, OptionId id, float number)
{
    int32_t bits;
    memcpy(&bits, &number, sizeof bits);
    set_option(op, id, bits);
}

void set_vector_option(Operator *op, OptionId id, Str vector)
{
    int slot = find_option_slot(op, id);
    if (slot >= 0)
        op->options[slot] = (Option){true, .vector = vector};
}

void set_metadata_item(Arena *arena, Strs *metadata, int count, int index, Str value)
{
    if (!metadata->count && !value.size)
        return;
    while (metadata->count < (size_t)count)
        PUSH(arena, *metadata, (Str){0});
    metadata->items[index] = value;
}

/* Returns the byte size of a scalar field, or of the items of a vector field. */
static size_t get_wire_size(char letter)
{
    return strchr("bBs", letter) ? 1 : strchr("lL", letter) ? 8 : 4;
}

static bool is_vector(char letter)
{
    return letter == 's' || (letter >= 'A' && letter <= 'Z');
}

static int get_tag_slot(const OptionsTable *options)
{
    return options->tag >= SECOND ? OPERATOR_SECOND_TAG : OPERATOR_OPTIONS_TAG;
}

static void read_fields(Operator *op, const FlatTable *table)
{
    const char *slots = op->builtin->options->slots;
    for (int slot = 0, known = (int)strlen(slots); slot < table->slot_count; slot++) {
        if (!flat_locate_field(table, slot) || (slot < known && slots[slot] == '-'))
            continue;
        if (slot >= known)
            fail(table->cx, NF_UNSUPPORTED,
                 "%s has an option in slot %d, but netfold knows only %d slots",
                 builtin_get_name(op->builtin), slot, known);
        Option *field = &op->options[slot];
        field->present = true;
        if (is_vector(slots[slot]))
            field->vector = flat_get_vector(table, slot, get_wire_size(slots[slot]));
        else
            field->number = flat_get_int(table, slot, get_wire_size(slots[slot]), 0);
    }
}

void operator_read_options(Operator *op, const FlatTable *table)
{
    /* Kernels ignore a table of another kind than their own. */
    const OptionsTable *options = op->builtin->options;
    int slot = get_tag_slot(options);
    if (options->tag && flat_get_uint(table, slot, 1) == (uint64_t)options->tag % SECOND) {
        FlatTable fields = flat_get_table(table, slot + 1);
        op->has_options = fields.position != 0;
        read_fields(op, &fields);
    }
    op->custom_options = flat_get_vector(table, OPERATOR_CUSTOM_OPTIONS, 1);
    op->custom_format = (int)flat_get_int(table, OPERATOR_CUSTOM_FORMAT, 1, 0);
    op->mutates = flat_get_vector(table, OPERATOR_MUTATES, 1);
}

static FlatRef add_fields(FlatBuilder *out, const Operator *op)
{
    const char *slots = op->builtin->options->slots;
    FlatField fields[MAX_OPTIONS] = {0};
    for (int slot = 0; slots[slot]; slot++) {
        const Option *field = &op->options[slot];
        size_t size = get_wire_size(slots[slot]);
        if (!field->present)
            continue;
        if (slots[slot] == 's')
            fields[slot] = flat_reference(flat_add_string(out, field->vector));
        else if (is_vector(slots[slot]))
            fields[slot] = flat_reference(flat_add_vector(out, field->vector, size));
        else if (size == 4 && field->number != (int32_t)field->number)
            fail(out->cx, NF_UNSUPPORTED, "option %d of %s is %lld, which needs more than 32 bits",
                 slot, builtin_get_name(op->builtin), (long long)field->number);
        else
            fields[slot] = flat_scalar(size, field->number);
    }
    return flat_add_table(out, fields, (int)strlen(slots));
}

void operator_add_options(FlatBuilder *out, const Operator *op, FlatField *fields)
{
    if (op->has_options) {
        int slot = get_tag_slot(op->builtin->options);
        fields[slot] = flat_scalar(1, op->builtin->options->tag % SECOND);
        fields[slot + 1] = flat_reference(add_fields(out, op));
    }
    fields[OPERATOR_CUSTOM_OPTIONS] = flat_reference(flat_add_vector(out, op->custom_options, 1));
    fields[OPERATOR_CUSTOM_FORMAT] = flat_nonzero_scalar(1, op->custom_format);
    fields[OPERATOR_MUTATES] = flat_reference(flat_add_vector(out, op->mutates, 1));
}

void operator_visit_subgraphs(Arena *arena, Operator *op, void (*visit)(void *data, int32_t *index),
                              void *data)
{
    const char *slots = op->builtin->options->slots;
    for (int slot = 0; slots[slot]; slot++) {
        Option *field = &op->options[slot];
        if (slots[slot] == 'g') {
            int32_t index = (int32_t)field->number;
            visit(data, &index);
            *field = (Option){true, index};
        } else if (slots[slot] == 'G' && field->vector.size) {
            size_t count = field->vector.size / sizeof(int32_t);
            int32_t *indices = arena_copy(arena, field->vector.data, count, sizeof(int32_t));
            for (size_t i = 0; i < count; i++)
                visit(data, &indices[i]);
            field->vector.data = (const char *)indices;
        }
    }
}

static FlatField add_metadata_list(FlatBuilder *out, const Strs *metadata)
{
    if (!metadata->count)
        return (FlatField){0};
    FlatRef *items = heap_alloc(out->cx, metadata->count * sizeof *items);
    for (size_t i = 0; i < metadata->count; i++)
        items[i] = flat_add_string(out, metadata->items[i]);
    FlatRef list = flat_add_list(out, items, metadata->count);
    heap_free(out->cx, items);
    return flat_reference(list);
}

static Strs read_metadata_list(Arena *arena, const FlatTable *payload, int slot)
{
    FlatList list = flat_get_list(payload, slot);
    Strs metadata = {0};
    for (size_t i = 0; i < list.count; i++)
        PUSH(arena, metadata, flat_list_get_bytes(&list, i));
    return metadata;
}

/* The user of such a result writes to it, so equal operators must not be merged. */
static bool has_variable_result(Context *cx, const Operator *op)
{
    FOR_EACH (metadata, op->result_metadata) {
        FlatTable tensor = flat_get_root(cx, *metadata);
        if (flat_get_uint(&tensor, TENSOR_VARIABLE, 1))
            return true;
    }
    return false;
}

Foreign operator_pack(Arena *arena, const Operator *op)
{
    FlatBuilder out = {.cx = arena->cx};
    FlatField fields[PAYLOAD_SLOTS] = {[OPERATOR_CODE] = flat_scalar(4, op->builtin->code),
                                       [PAYLOAD_VERSION] = flat_scalar(4, op->version),
                                       [PAYLOAD_LOWERED] = flat_nonzero_scalar(1, op->is_lowered)};
    operator_add_options(&out, op, fields);
    fields[OPERATOR_INPUTS] = add_metadata_list(&out, &op->operand_metadata);
    fields[OPERATOR_OUTPUTS] = add_metadata_list(&out, &op->result_metadata);
    fields[OPERATOR_INTERMEDIATES] = add_metadata_list(&out, &op->intermediates);
    fields[PAYLOAD_CUSTOM_NAME] = flat_reference(flat_add_vector(&out, op->custom_name, 1));

    unsigned flags = op->builtin->flags | (has_variable_result(arena->cx, op) ? UNREPEATABLE : 0);
    Foreign foreign = {
        str_from(op->builtin->name),
        flat_finish_to_arena(arena, &out, flat_add_table(&out, fields, PAYLOAD_SLOTS)),
        flags & STATEFUL       ? EFFECT_STATE
        : flags & UNREPEATABLE ? EFFECT_UNKNOWN
                               : EFFECT_NONE};
    if (op->builtin->id == TFL_CUSTOM)
        foreign.name = str_format(arena, "tfl.CUSTOM." STR_FMT, STR_ARG(op->custom_name));
    return foreign;
}

static const Builtin *get_payload_builtin(const FlatTable *payload)
{
    int64_t code = flat_get_int(payload, OPERATOR_CODE, 4, -1);
    const Builtin *builtin = find_builtin_by_code(code);
    REQUIRE(payload->cx, builtin, "the payload of a tfl node has the unknown operator code %lld",
            (long long)code);
    return builtin;
}

Operator operator_unpack(Arena *arena, const Node *node)
{
    FlatTable payload = flat_get_root(arena->cx, node->foreign->payload);
    Operator op = {get_payload_builtin(&payload),
                   (int)flat_get_int(&payload, PAYLOAD_VERSION, 4, 1),
                   flat_get_uint(&payload, PAYLOAD_LOWERED, 1)};
    operator_read_options(&op, &payload);
    op.custom_name = flat_get_vector(&payload, PAYLOAD_CUSTOM_NAME, 1);
    op.operand_metadata = read_metadata_list(arena, &payload, OPERATOR_INPUTS);
    op.result_metadata = read_metadata_list(arena, &payload, OPERATOR_OUTPUTS);
    op.intermediates = read_metadata_list(arena, &payload, OPERATOR_INTERMEDIATES);
    return op;
}

BuiltinId get_node_builtin(const Node *node)
{
    if (!node || !node->foreign || !str_starts_with(node->foreign->name, "tfl."))
        return TFL_NONE;
    FlatTable payload = flat_get_root(node->graph->model->cx, node->foreign->payload);
    return get_payload_builtin(&payload)->id;
}
