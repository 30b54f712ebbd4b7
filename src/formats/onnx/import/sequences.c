/* Converters for operators that read a sequence with known elements. The producers of the sequence
 * then become dead. */
#include "formats/onnx/import/import.h"

/* A tensor, or its range along an axis. */
typedef struct Element {
    Value *tensor;
    bool is_range, drops_axis;
    int axis;
    int64_t start, end;
} Element;

typedef ARRAY(Element) Elements;

/* Longer sequences stay foreign, because each user visits all elements. */
enum { MAX_SEQUENCE_LENGTH = 1024 };

static _Noreturn void fail_unknown_elements(Builder *b)
{
    fail(b->cx, NF_UNSUPPORTED,
         "the elements of the sequence are not known at conversion time, or exceed %d",
         MAX_SEQUENCE_LENGTH);
}

static OperatorId get_producer_id(const Value *sequence)
{
    const Node *producer = sequence ? sequence->producer : NULL;
    return producer && producer->foreign ? onnx_get_foreign_operator(producer) : ONNX_NONE;
}

static void append_element(Builder *b, Elements *elements, Element element)
{
    if (!element.tensor || !value_is_typed(element.tensor) ||
        elements->count == MAX_SEQUENCE_LENGTH)
        fail_unknown_elements(b);
    PUSH(get_scratch(b), *elements, element);
}

static void append_parts(Builder *b, Elements *elements, const Node *split)
{
    Value *x = onnx_get_operand(split, 0), *sizes = onnx_get_operand(split, 1);
    if (!x || !value_is_typed(x) || (sizes && !(sizes->constant && elem_is_integer(sizes->elem))))
        fail_unknown_elements(b);
    Element part = {x, true, !sizes && !onnx_get_int(split, "keepdims", 1),
                    axis_resolve(b->cx, onnx_get_int(split, "axis", 0), get_rank(x))};
    bool has_size_list = sizes && get_rank(sizes) > 0;
    Dim total = get_dim(x, part.axis);
    if (!has_size_list && !dim_is_const(total))
        fail_unknown_elements(b);
    for (int64_t i = 0;
         has_size_list ? i < constant_get_count(sizes->constant) : part.end < total.offset; i++) {
        int64_t size = sizes ? constant_get_int(sizes->constant, has_size_list ? i : 0) : 1;
        REQUIRE(b->cx, size >= 0 && size <= MAX_DYNAMIC_DIM, "split size %lld is out of range",
                (long long)size);
        part.start = part.end;
        part.end += size;
        append_element(b, elements, part);
    }
}

/* Resolves a possibly negative `position` among `count` elements. It must be below `limit`. */
static size_t resolve_position(Builder *b, const Value *position, size_t count, size_t limit)
{
    int64_t index;
    if (value_get_ints(position, &index, 1) != 1)
        fail_unknown_elements(b);
    index += index < 0 ? (int64_t)count : 0;
    REQUIRE(b->cx, (uint64_t)index < limit,
            "position %lld is out of range for a sequence of length %zu", (long long)index, count);
    return (size_t)index;
}

static void apply_edit(Builder *b, Elements *elements, const Node *edit)
{
    size_t count = elements->count;
    bool inserts = onnx_get_foreign_operator(edit) == ONNX_SequenceInsert;
    const Value *position = onnx_get_operand(edit, inserts ? 2 : 1);
    REQUIRE(b->cx, inserts || count, "it erases from an empty sequence");
    size_t index =
        position ? resolve_position(b, position, count, count + inserts) : count - !inserts;
    if (inserts) {
        append_element(b, elements, (Element){onnx_get_operand(edit, 1)});
        memmove(&elements->items[index + 1], &elements->items[index],
                (count - index) * sizeof(Element));
        elements->items[index] = (Element){edit->in[1]};
    } else {
        memmove(&elements->items[index], &elements->items[index + 1],
                (--elements->count - index) * sizeof(Element));
    }
}

static Elements get_elements(Builder *b, const Value *sequence)
{
    Nodes edits = {0};
    while (get_producer_id(sequence) == ONNX_SequenceInsert ||
           get_producer_id(sequence) == ONNX_SequenceErase) {
        if (edits.count == MAX_SEQUENCE_LENGTH)
            fail_unknown_elements(b);
        PUSH(get_scratch(b), edits, sequence->producer);
        sequence = onnx_get_operand(sequence->producer, 0);
    }
    Elements elements = {0};
    if (get_producer_id(sequence) == ONNX_SplitToSequence)
        append_parts(b, &elements, sequence->producer);
    else if (get_producer_id(sequence) == ONNX_SequenceConstruct)
        for (int i = 0; i < sequence->producer->in_count; i++)
            append_element(b, &elements, (Element){sequence->producer->in[i]});
    else if (get_producer_id(sequence) != ONNX_SequenceEmpty)
        fail_unknown_elements(b);
    while (edits.count)
        apply_edit(b, &elements, POP(edits));
    return elements;
}

static Value *build_element(Builder *b, const Element *element)
{
    if (!element->is_range)
        return element->tensor;
    Value *part = build_slice(b, element->tensor, element->axis, element->start, element->end);
    return build_squeeze(b, part, element->drops_axis ? AXIS(element->axis) : 0);
}

Value *onnx_convert_sequence_at(Conversion *c)
{
    Elements all = get_elements(c->b, c->in[0]);
    return build_element(c->b, &all.items[resolve_position(c->b, c->in[1], all.count, all.count)]);
}

Value *onnx_convert_sequence_length(Conversion *c)
{
    return build_int(c->b, ELEM_I64, (int64_t)get_elements(c->b, c->in[0]).count);
}

Value *onnx_convert_sequence_concat(Conversion *c)
{
    Builder *b = c->b;
    Elements all = get_elements(b, c->in[0]);
    REQUIRE(b->cx, all.count, "its sequence is empty");
    bool stacks = onnx_get_int(c->node, "new_axis", 0);
    Value **parts = NEW_ARRAY(get_scratch(b), Value *, all.count);
    for (size_t i = 0; i < all.count; i++)
        parts[i] = build_element(b, &all.items[i]);
    int axis = onnx_get_axis(c, 0, get_rank(parts[0]) + stacks);
    for (size_t i = 0; i < all.count && stacks; i++)
        parts[i] = build_unsqueeze(b, parts[i], AXIS(axis));
    return build_concat(b, parts, (int)all.count, axis);
}
