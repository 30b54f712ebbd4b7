/* A file is a signature, a version, the header's length, a header in Python's syntax, and data. */
#include "codecs/npy.h"

#include <ctype.h>

#define SIGNATURE "\x93NUMPY"

enum { SIGNATURE_BYTES = 6, VERSION_BYTES = 2, DATA_ALIGNMENT = 64 };

static const char *const type_codes[ELEM_COUNT] = {
    [ELEM_BOOL] = "b1", [ELEM_I8] = "i1",    [ELEM_I16] = "i2", [ELEM_I32] = "i4",
    [ELEM_I64] = "i8",  [ELEM_U8] = "u1",    [ELEM_U16] = "u2", [ELEM_U32] = "u4",
    [ELEM_U64] = "u8",  [ELEM_F16] = "f2",   [ELEM_F32] = "f4", [ELEM_F64] = "f8",
    [ELEM_C64] = "c8",  [ELEM_C128] = "c16",
};

bool npy_has_type(ElemType elem)
{
    return type_codes[elem] != NULL;
}

typedef struct HeaderParser {
    Context *cx;
    Str rest;
} HeaderParser;

static Str take_prefix(Str *rest, size_t size)
{
    Str prefix = {rest->data, size};
    *rest = (Str){rest->data + size, rest->size - size};
    return prefix;
}

static bool accept_token(HeaderParser *header, const char *text)
{
    header->rest = str_trim(header->rest);
    return str_starts_with(header->rest, text) && take_prefix(&header->rest, strlen(text)).size;
}

static void expect_token(HeaderParser *header, const char *text)
{
    REQUIRE(header->cx, accept_token(header, text), "the header is damaged: expected %s", text);
}

static Str take_string(HeaderParser *header)
{
    if (accept_token(header, "\""))
        return str_take_until(&header->rest, '"');
    expect_token(header, "'");
    return str_take_until(&header->rest, '\'');
}

static void parse_type(HeaderParser *header, NpyArray *array)
{
    if (accept_token(header, "["))
        fail(header->cx, NF_UNSUPPORTED,
             "the array has a structured dtype, expected a numeric dtype");
    Str description = take_string(header), code = description;
    if (code.size && code.data[0] && strchr("<>|=", code.data[0]))
        array->big_endian = str_is(take_prefix(&code, 1), ">");
    for (ElemType elem = 0; elem < ELEM_COUNT; elem++)
        if (type_codes[elem] && str_is(code, type_codes[elem]))
            array->tensor.elem = elem;
    if (array->tensor.elem == ELEM_UNKNOWN)
        fail(header->cx, NF_UNSUPPORTED,
             "dtype \"" STR_FMT
             "\" is not supported; expected bool, integer, complex or float of up to 64 bits",
             STR_ARG(description));
}

static void parse_shape(HeaderParser *header, Tensor *tensor)
{
    expect_token(header, "(");
    for (tensor->rank = 0; !accept_token(header, ")"); accept_token(header, ",")) {
        size_t digits = 0;
        while (digits < header->rest.size && isdigit((unsigned char)header->rest.data[digits]))
            digits++;
        REQUIRE(header->cx, tensor->rank < MAX_RANK, "the array has more than %d axes", MAX_RANK);
        REQUIRE(header->cx,
                str_parse_int(take_prefix(&header->rest, digits), &tensor->shape[tensor->rank++]),
                "the header is damaged: expected a size");
        accept_token(header, "L"); /* Python 2 */
    }
}

static NpyArray parse_header(HeaderParser *header)
{
    NpyArray array = {.tensor.rank = -1};
    expect_token(header, "{");
    for (; !accept_token(header, "}"); accept_token(header, ",")) {
        Str key = take_string(header);
        expect_token(header, ":");
        if (str_is(key, "descr"))
            parse_type(header, &array);
        else if (str_is(key, "shape"))
            parse_shape(header, &array.tensor);
        else if (!str_is(key, "fortran_order"))
            fail(header->cx, NF_INVALID, "the header has the unknown key \"" STR_FMT "\"",
                 STR_ARG(key));
        else if (!(array.column_major = accept_token(header, "True")))
            expect_token(header, "False");
    }
    REQUIRE(header->cx, array.tensor.elem != ELEM_UNKNOWN && array.tensor.rank >= 0,
            "the header lacks the key '%s'", array.tensor.rank < 0 ? "shape" : "descr");
    return array;
}

static Str take_header(Context *cx, Str *rest)
{
    REQUIRE(cx, !str_starts_with(*rest, "PK"),
            "this is a zip archive, such as .npz; unzip it and give the directory");
    REQUIRE(cx, str_starts_with(*rest, SIGNATURE),
            "this is not a .npy file; save the array with numpy.save");
    take_prefix(rest, SIGNATURE_BYTES);
    REQUIRE(cx, rest->size >= VERSION_BYTES + sizeof(uint32_t),
            "the file is truncated: only %zu bytes follow the signature", rest->size);
    int version = (unsigned char)take_prefix(rest, VERSION_BYTES).data[0];
    if (version < 1 || version > 3)
        fail(cx, NF_UNSUPPORTED, "version %d of the .npy format is not supported; expected 1 to 3",
             version);
    uint32_t length = 0;
    Str field = take_prefix(rest, version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
    memcpy(&length, field.data, field.size);
    REQUIRE(cx, length <= rest->size, "the file is truncated: it has %zu of %u bytes of header",
            rest->size, length);
    return take_prefix(rest, length);
}

NpyArray npy_open(Context *cx, Str bytes)
{
    NpyArray array = parse_header(&(HeaderParser){cx, take_header(cx, &bytes)});
    Tensor *tensor = &array.tensor;
    int64_t byte_count = (int64_t)elem_count_bytes(tensor->elem, 1);
    for (int axis = 0; axis < tensor->rank; axis++)
        REQUIRE(cx, !__builtin_mul_overflow(byte_count, MAX(tensor->shape[axis], 1), &byte_count),
                "the byte count overflows at axis %d, whose dimension is %lld", axis,
                (long long)tensor->shape[axis]);
    REQUIRE(cx, tensor_count_bytes(tensor) <= bytes.size,
            "the file is truncated: it has %zu of %zu bytes of data", bytes.size,
            tensor_count_bytes(tensor));
    tensor->data = (void *)bytes.data;
    return array;
}

static void reverse_bytes(char *data, size_t size, size_t word)
{
    for (char *start = data; start < data + size; start += word)
        for (char *low = start, *high = start + word - 1; low < high; low++, high--) {
            char byte = *low;
            *low = *high;
            *high = byte;
        }
}

void npy_read(const NpyArray *array, int64_t first, int64_t count, void *destination)
{
    const Tensor *tensor = &array->tensor;
    if (count == 0)
        return;
    View view = view_make_dense(tensor->rank, tensor->shape);
    for (int axis = 0; array->column_major && axis < view.rank; axis++)
        view.strides[axis] = axis ? view.strides[axis - 1] * view.shape[axis - 1] : 1;
    view = view_simplify(&view);
    size_t size = elem_count_bytes(tensor->elem, 1);
    view_copy_range(destination, tensor->data, &view, first, count, size);
    if (array->big_endian)
        reverse_bytes(destination, (size_t)count * size,
                      elem_is_computable(tensor->elem) ? size : size / 2);
    for (int64_t i = 0; tensor->elem == ELEM_BOOL && i < count; i++)
        ((uint8_t *)destination)[i] = ((uint8_t *)destination)[i] != 0;
}

void npy_write(Context *cx, Output *output, const Tensor *tensor)
{
    assert(npy_has_type(tensor->elem));
    Buffer header = {.cx = cx};
    buffer_append(&header, STR(SIGNATURE "\1\0\0\0"));
    size_t start = header.size;
    buffer_printf(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                  elem_count_bytes(tensor->elem, 1) == 1 ? '|' : '<', type_codes[tensor->elem]);
    for (int axis = 0; axis < tensor->rank; axis++)
        buffer_printf(&header, "%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
    buffer_printf(&header, "%s), }", tensor->rank == 1 ? "," : "");
    buffer_printf(&header, "%*s\n", (int)(DATA_ALIGNMENT - 1 - header.size % DATA_ALIGNMENT), "");
    uint16_t length = (uint16_t)(header.size - start);
    memcpy(header.data + start - sizeof length, &length, sizeof length);

    output_resize(output, header.size + tensor_count_bytes(tensor));
    output_write(output, 0, buffer_get_str(&header));
    output_write(output, header.size, (Str){tensor->data, tensor_count_bytes(tensor)});
    buffer_release(&header);
}
