/* The operator signatures that the reader needs, because a GraphDef does not contain them. */
#include "formats/tf/import/import.h"
#include "formats/tf/read/program.h"

/* The operators without a row in the import table whose results the reader must know. `results` is
 * as in an ImportRow. */
static const struct {
    const char *op, *results;
} control_ops[] = {
    {"Case", "*Tout"},
    {"If", "*Tout"},
    {"PartitionedCall", "*Tout"},
    {"RefMerge", "output value_index"},
    {"RefSwitch", "output_false output_true"},
    {"StatefulPartitionedCall", "*Tout"},
    {"StatelessCase", "*Tout"},
    {"StatelessIf", "*Tout"},
    {"StatelessWhile", "*T"},
    {"While", "*T"},
    {"_Arg", ""},
    {"Const", ""},
    {"Placeholder", ""},
};

/* Operators whose first result's type is not among their attributes. */
static const struct {
    ElemType elem;
    const char *ops;
} fixed_types[] = {
    {ELEM_BOOL, "All Any ApproximateEqual Equal Greater GreaterEqual IsFinite IsInf IsNan Less "
                "LessEqual LogicalAnd LogicalNot LogicalOr NotEqual"},
    {ELEM_F32, "AudioSpectrogram CropAndResize DecodeWav FakeQuantWithMinMaxArgs "
               "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel Mfcc ResizeArea "
               "ResizeBicubic ResizeBilinear"},
    {ELEM_I32, "Bucketize NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 "
               "NonMaxSuppressionV4 NonMaxSuppressionV5 Rank"},
    {ELEM_I64, "Where"},
    {ELEM_U8, "DecodeBmp DecodeGif DecodeJpeg"},
};

/* Returns the index of `word` in the space-separated `list`, or the list's length if it is
 * absent. */
static int find_word(const char *list, Str word, bool *found)
{
    int position = 0;
    for (Str rest = str_from(list); rest.size; position++)
        if ((*found = str_is_equal(str_take_until(&rest, ' '), word)))
            break;
    return position;
}

void tf_index_operators(Program *program)
{
    Table *table = &program->results_by_op;
    table->arena = program->arena;
    for (size_t i = 0; i < COUNT_OF(control_ops); i++)
        *map_get_slot(table, str_from(control_ops[i].op)) = (void *)control_ops[i].results;
    for (const RuleSet *const *set = tf_canonicalize_rules.parts; *set; set++)
        for (const Rule *rule = (*set)->rules; rule < (*set)->rules + (*set)->count; rule++) {
            const ImportRow *row = rule->data;
            if (row)
                *map_get_slot(table, str_from(rule->foreign + strlen(TF_PREFIX))) =
                    (void *)(row->results ? row->results : "");
        }
}

static int get_list_length(Arena *arena, const Def *def, const char *attribute)
{
    ProtoField number = tf_find_attr_field(arena->cx, def->message, attribute, AttrValue_i);
    if (!number.number)
        return tf_read_attr_list(arena, def->message, attribute, ListValue_type).count;
    REQUIRE(arena->cx, number.scalar >= 1 && number.scalar <= MAX_RESULTS,
            "attribute \"%s\" of \"" STR_FMT "\" is %lld; expected 1 to %d results", attribute,
            STR_ARG(def->name), (long long)number.scalar, MAX_RESULTS);
    return (int)number.scalar;
}

int tf_get_result_count(const Program *program, const Def *def)
{
    const char *results = map_get(&program->results_by_op, def->op);
    bool found;
    if (!results || !*results)
        return 1;
    return *results == '*' ? get_list_length(program->arena, def, results + 1)
                           : find_word(results, (Str){0}, &found);
}

int tf_get_result_offset(const Program *program, const Def *def, Str name)
{
    const char *results = map_get(&program->results_by_op, def->op);
    bool found;
    if (results && *results)
        return *results == '*' ? 0 : find_word(results, name, &found);

    const Function *callee = map_get(&program->library, def->op);
    if (!callee)
        return 0;
    Context *cx = program->arena->cx;
    Str signature = proto_get_bytes(cx, callee->message, FunctionDef_signature);
    int offset = 0;
    for (ProtoField result; proto_next_numbered(cx, &signature, OpDef_output_arg, &result);
         offset++)
        if (str_is_equal(proto_get_bytes(cx, result.bytes, ArgDef_name), name))
            break;
    return offset;
}

ElemType tf_get_result_elem(Arena *arena, Ref result)
{
    static const char *const attributes[] = {
        "dtype",  "DstT", "out_type", "output_type", "output_types", "component_types",
        "Tdense", "Tout", "Tparams",  "T",           "Tidx"};
    const Def *def = result.def;
    if (result.index == 1 && str_starts_with(def->op, "TopK"))
        return ELEM_I32;
    for (size_t i = 0; i < COUNT_OF(fixed_types) && result.index == 0; i++) {
        bool found;
        find_word(fixed_types[i].ops, def->op, &found);
        if (found)
            return fixed_types[i].elem;
    }
    for (size_t i = 0; i < COUNT_OF(attributes); i++) {
        ProtoField type =
            tf_find_attr_field(arena->cx, def->message, attributes[i], AttrValue_type);
        if (type.number)
            return tf_decode_elem(type.scalar);
        Ints types = tf_read_attr_list(arena, def->message, attributes[i], ListValue_type);
        if (result.index < types.count)
            return tf_decode_elem((uint64_t)types.at[result.index]);
    }
    return ELEM_UNKNOWN;
}

bool tf_changes_variable(Str op)
{
    static const char *const prefixes[] = {"Apply",
                                           "Assign",
                                           "CountUpTo",
                                           "Scatter",
                                           "SparseApply",
                                           "StridedSliceAssign",
                                           "ResourceApply",
                                           "ResourceCountUpTo",
                                           "ResourceScatter",
                                           "ResourceSparseApply",
                                           "ResourceStridedSliceAssign"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (prefixes[i][0] == op.data[0] && str_starts_with(op, prefixes[i]))
            return !str_is(op, "ScatterNd") && !str_is(op, "ScatterNdNonAliasingAdd");
    return false;
}
