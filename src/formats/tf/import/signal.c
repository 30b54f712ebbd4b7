/* Converters for RFFT. The core has no complex numbers, so RFFT is converted together with its
 * Real, Imag or ComplexAbs user, as a matmul with a table of cosines or sines. */
#include <math.h>

#include "formats/tf/import/import.h"

/* The tables grow with the square of the length. */
enum { MAX_TRANSFORM_LENGTH = 4096 };
enum { REAL_PART, IMAGINARY_PART, MAGNITUDE };

static Value *build_fourier_table(Builder *b, ElemType elem, int64_t samples, int64_t length,
                                  int part)
{
    int64_t bins = length / 2 + 1;
    double *twiddles = NEW_ARRAY(get_scratch(b), double, length);
    double *table = NEW_ARRAY(get_scratch(b), double, samples *bins);
    for (int64_t i = 0; i < length; i++) {
        double angle = 2 * M_PI * (double)i / (double)length;
        twiddles[i] = part == REAL_PART ? cos(angle) : 2 * i % length == 0 ? 0 : -sin(angle);
    }
    for (int64_t sample = 0; sample < samples; sample++)
        for (int64_t bin = 0; bin < bins; bin++)
            table[sample * bins + bin] = twiddles[sample * bin % length];
    return build_constant(b, elem, &(Shape){2, {dim_from_int(samples), dim_from_int(bins)}}, table,
                          ELEM_F64);
}

/* RFFT(signal, length) truncates or zero-pads the signal to `length`. */
static Value *build_spectrum_part(Builder *b, const Node *transform, int part)
{
    int64_t length = tf_get_constant_int(b, transform, 1, "fft_length");
    Value *signal = transform->in[0];
    if (!value_is_typed(signal))
        fail(b->cx, NF_UNSUPPORTED, "the signal has the incomplete type %s",
             describe_type(b, signal));
    if (length < 1 || length > MAX_TRANSFORM_LENGTH)
        fail(b->cx, NF_UNSUPPORTED, "fft_length is %lld; expected 1 to %d", (long long)length,
             MAX_TRANSFORM_LENGTH);
    int last = axis_resolve(b->cx, -1, get_rank(signal));
    Dim signal_length = get_dim(signal, last);
    int64_t samples = dim_is_const(signal_length) ? MIN(signal_length.offset, length) : length;
    signal = build_slice(b, signal, last, 0, samples);
    return BUILD(b, OP_MATMUL, signal, build_fourier_table(b, signal->elem, samples, length, part));
}

static Value *convert_spectrum_part(Conversion *c)
{
    Builder *b = c->b;
    const Node *transform = c->in[0]->producer;
    if (!tf_node_is(transform, "RFFT"))
        return decline(b, "a complex operand is supported only if it is the result of RFFT");
    if (c->row->argument != MAGNITUDE)
        return build_spectrum_part(b, transform, c->row->argument);
    Value *squares[2];
    for (int part = REAL_PART; part <= IMAGINARY_PART; part++) {
        Value *value = build_spectrum_part(b, transform, part);
        squares[part] = BUILD(b, OP_MUL, value, value);
    }
    return BUILD(b, OP_SQRT, BUILD(b, OP_ADD, squares[0], squares[1]));
}

static Value *decline_complex_result(Conversion *c)
{
    return decline(
        c->b, "its complex result is supported only as the operand of ComplexAbs, Real or Imag");
}

static const Rule rules[] = {
    IMPORT("RFFT", "rfft", 0, decline_complex_result, 0),
    IMPORT("ComplexAbs", "rfft", 1, convert_spectrum_part, ANY_OPERANDS, .argument = MAGNITUDE),
    IMPORT("Imag", "rfft", 1, convert_spectrum_part, ANY_OPERANDS, .argument = IMAGINARY_PART),
    IMPORT("Real", "rfft", 1, convert_spectrum_part, ANY_OPERANDS, .argument = REAL_PART),
};

const RuleSet tf_signal_rules = {"canon-tf-signals", RULE_CANONICALIZE, RULES(rules)};
