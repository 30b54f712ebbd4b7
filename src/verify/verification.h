/* Whether two models compute the same: the result, and the ways to get and show it. */
#ifndef NETFOLD_VERIFY_VERIFICATION_H
#define NETFOLD_VERIFY_VERIFICATION_H

#include "eval/compare.h"
#include "pipeline/load.h"

/* From best to worst. */
typedef enum Verdict {
    VERDICT_SAME,    /* Within rounding, or within the user's tolerance. */
    VERDICT_CLOSE,   /* Within the bound of a conversion that loses precision on purpose. */
    VERDICT_UNKNOWN, /* Not verified. */
    VERDICT_DIFFERENT
} Verdict;

typedef struct OutputCheck {
    Str name;
    const char *type;      /* As in the first sample: `f32[1,10]`. */
    Difference difference; /* The maximum of each metric over the samples. */
    double allowed;        /* The bound on `relative`; after a lossy conversion, on `overall`. */
    Verdict verdict;
    const char *reason; /* If the verdict is UNKNOWN or DIFFERENT: why, as text after the name. */
    bool is_constant;   /* No sample changed it. */
} OutputCheck;

typedef struct Verification {
    Verdict verdict;
    ARRAY(OutputCheck) outputs;
    size_t sample_count;
    size_t
        shape_count; /* How many choices of dynamic sizes the samples had; 0 if none were made. */
    bool uses_user_data, is_lossy;
    bool has_random_ops; /* Both models drew the same numbers. */

    /* Each of these is NULL unless it applies. */
    const char *reason;           /* Why the verdict is UNKNOWN or DIFFERENT. */
    const char *first_difference; /* The name of the first tensor that differs. */
    const char *faulty_rule;      /* Found by bisection. */
    const char *diagnosis;        /* A hint for the user. */
} Verification;

struct Compilation;

/* Writes a compiled model as its format's write() does, then reads the bytes back and compares them
 * with the source before the commit. If they differ, it searches for the faulty rewrite, prints the
 * result and fails with NF_MISMATCH. */
void write_verified(struct Compilation *compilation, ModelLocation source, Destination *destination,
                    Verification *verification);

/* Appends a table and the verdict, or the JSON member "verification". Under `quiet`, only a line
 * that says that something was not verified. */
void print_verification(Session *session, const Verification *verification);

/* Prints `verification` as the whole output of the session, and fails unless the models agree. */
void conclude_verification(Session *session, const Verification *verification);

/* These compare two models, or two lists of tensors by name, and print the result as the session's
 * output. They fail with NF_MISMATCH if they differ, and with NF_UNSUPPORTED if that is unknown. */
void verify_models(Session *session, ModelLocation first, ModelLocation second);
void verify_tensors(Session *session, NamedTensors expected_list, NamedTensors actual_list);

#endif
