/* Tensor metadata: the fields of a tensor that a value's type cannot express, such as quantization
 * and sparsity. It is a separate FlatBuffer whose root is a partial Tensor table, so the writer
 * copies it unchanged. Most tensors have none, which is an empty string. */
#ifndef NETFOLD_FORMATS_TFLITE_TENSOR_METADATA_H
#define NETFOLD_FORMATS_TFLITE_TENSOR_METADATA_H

#include "codecs/flatbuffers.h"
#include "formats/tflite/schema.h"
#include "ops/build.h"

/* The annotation that holds the metadata of a port and, after lowering, of a value. */
#define TENSOR_METADATA_KEY STR("tfl.details")

/* float = scale * (integer - zero point), with one pair per tensor or per index of `axis`. */
typedef struct Quantization {
    Str scales;      /* f32; empty if the tensor is not quantized. */
    Str zero_points; /* i64 */
    int axis;
} Quantization;

/* Flags that keep the tensor's shape or type in the metadata, if the value has another. */
enum { KEEP_SHAPE = 1 << 0, KEEP_TYPE = 1 << 1 };

/* Each returns new metadata: of a Tensor table, for `quantization`, and of a variable tensor. */
Str copy_tensor_metadata(Arena *arena, Flavor flavor, const FlatTable *tensor, unsigned keep);
Str quantization_encode(Arena *arena, const Quantization *quantization);
Str make_variable_metadata(Arena *arena);

/* Returns the metadata among the `annotations` of a port or a value. */
Str find_tensor_metadata(const Annotation *annotations);

/* Returns the quantization in `metadata`, which has no scales if there is none. */
Quantization quantization_decode(Context *cx, Str metadata);

/* Returns whether `metadata` has a single scale and a nonzero axis. */
bool has_unused_axis(Context *cx, Str metadata);

/* Returns whether `metadata` holds nothing but scales and zero points. */
bool has_only_affine_quantization(Context *cx, Str metadata);

static inline size_t count_scales(const Quantization *quantization)
{
    return quantization->scales.size / sizeof(float);
}

/* Each returns the parameter of channel `index`, or the only one of a per-tensor quantization. */
float get_channel_scale(const Quantization *quantization, size_t index);
int64_t get_channel_zero_point(const Quantization *quantization, size_t index);

/* Returns whether all zero points are 0. */
bool is_symmetric(const Quantization *quantization);
bool quantization_is_equal(const Quantization *a, const Quantization *b);

/* Returns the quantization that an integer kernel assumes for its bias: data scale * weight
 * scales. */
Quantization get_bias_quantization(Arena *arena, const Quantization *data,
                                   const Quantization *weights);

/* Each builds the core op with `quantization`. For a vector, the axis is 0. */
Value *build_quantize(Builder *b, Value *x, ElemType elem, const Quantization *quantization);
Value *build_dequantize(Builder *b, Value *x, const Quantization *quantization);

/* Returns the block quantization table, which may be absent. It refers to two other tensors, the
 * scales and the zero points. A node has those as a pair of extra operands for each block-quantized
 * operand, and the writer renumbers them. */
FlatTable get_blocks_table(Context *cx, Str metadata);

/* Returns the union tag that the table of get_blocks_table() has in a file of `flavor`. */
uint8_t get_blocks_tag(Flavor flavor);

/* Returns the entry size in bytes of a sparse level's segments or indices, whose union tag is in
 * `tag_slot`. */
size_t get_sparse_index_size(const FlatTable *level, int tag_slot);

#endif
