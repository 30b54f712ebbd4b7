/* The text form, described in docs/text-form.md. */
#ifndef NETFOLD_FORMATS_TEXT_TEXT_H
#define NETFOLD_FORMATS_TEXT_TEXT_H

#include "formats/format.h"
#include "ops/notation.h"

enum { TEXT_VERSION = 1 };

/* The keywords for Foreign.effect and Node.quant_mode, in enumerator order. */
#define EFFECT_WORDS "none unknown state"
#define QUANT_MODE_WORDS "plain integer hybrid"

/* These implement Format.read and Format.write. */
void text_read(Model *model, const Source *source);
void text_write(Model *model, const Target *target, Destination *destination);

/* Parses a string of hexadecimal digits. The constant borrows the text. */
Constant *parse_digits(Lexer *lexer, const Mapping *file, ElemType elem, int64_t count);

/* Writes `text` to `output`, with each splice's constant inserted as hexadecimal digits, using
 * constant memory. Returns the output size. */
uint64_t write_with_digits(Context *cx, Output *output, Str text, const Splice *splices,
                           size_t count);

/* Literals: each print function has a matching parse function. */

/* Prints `name`, in quotes unless it is a word. */
void print_name(Buffer *out, Str name);

/* A dimension that is neither a constant nor a named symbol is printed as `?`. It is parsed as a
 * new input symbol if `is_input` is set, and otherwise as unknown. */
void print_type(Buffer *out, const Value *value);
ElemType parse_type(Lexer *lexer, Model *model, bool is_input, Shape *shape);

/* Prints `constant` in decimal. Returns false and prints nothing if it requires hexadecimal. */
bool print_decimal(Buffer *out, Constant *constant);

/* Parses one number for all elements, a list, or a hexadecimal string. `file` contains the text. */
Constant *parse_data(Lexer *lexer, const Mapping *file, ElemType elem, const Shape *shape);

/* These print and parse a sequence of `@key="bytes"`. */
void print_annotations(Buffer *out, const Annotation *list);
void parse_annotations(Lexer *lexer, Model *model, Annotation **list);

#endif
