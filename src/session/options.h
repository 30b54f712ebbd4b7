/* The options of a job. */
#ifndef NETFOLD_SESSION_OPTIONS_H
#define NETFOLD_SESSION_OPTIONS_H

#include "base/str.h"
#include "kernels/tensor.h"
#include "netfold/netfold.h"

typedef struct OptionalNumber {
    bool is_set;
    int64_t value; /* Never negative. */
} OptionalNumber;

typedef struct NamedTensor {
    Str name;
    Tensor tensor;
} NamedTensor;

typedef ARRAY(NamedTensor) NamedTensors;

#define OPTION_TYPE_SWITCH bool
#define OPTION_TYPE_TEXT const char *
#define OPTION_TYPE_NUMBER OptionalNumber
#define OPTION_TYPE_LIST Strs
#define OPTION_TYPE_REPEATED Strs

typedef struct Options {
#define OPTION(field, name, kind, argument, topic, uses, help) OPTION_TYPE_##kind field;
#include "session/options.def"
#undef OPTION
    NamedTensors samples; /* The tensors from nf_add_sample(), in call order. */
} Options;

/* The kinds of command in which an option can take effect. */
typedef enum CommandKind {
    CONVERTING = 1 << 0,
    DESCRIBING = 1 << 1,
    RUNNING = 1 << 2,
    VERIFYING = 1 << 3,
    LISTING = 1 << 4,
    /* Kinds of conversion */
    QUANTIZING = 1 << 5,
    WITH_OPSETS = 1 << 6,
    WITH_DATA_FILES = 1 << 7,
    WITH_ELISION = 1 << 8,
} CommandKind;

/* Reports each option that is set but has no effect in any of `command_kinds`. A conversion fails
 * with NF_USAGE. Other commands add a note, because their job may also be configured for a
 * conversion. */
void report_unused_options(const Options *options, Context *cx, unsigned command_kinds);

/* Returns a copy with only the options that change a model's interface. */
Options get_interface_options(const Options *options);

/* Returns all options, terminated by one whose name is NULL. */
const NfOption *get_option_descriptions(void);

/* Sets the option `name` to a copy of `value`. Fails with NF_USAGE if either is invalid. */
void options_set(Options *options, Arena *arena, const char *name, const char *value);

/* Returns whether the text option `value`, which can be NULL, equals `word` in any letter case. */
bool option_equals(const char *value, const char *word);

#endif
