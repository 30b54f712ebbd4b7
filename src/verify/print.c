/* Printing a verification. */
#include "present/tables.h"

#include "base/escape.h"
#include "verify/verification.h"

static const char *const verdict_names[] = {"same", "close", "unknown", "different"};

static const char *get_plural_suffix(size_t count)
{
    return count == 1 ? "" : "s";
}

static const char *format_sample_summary(Arena *arena, const Verification *v)
{
    Str text =
        str_format(arena, "%zu %s sample%s", v->sample_count,
                   v->uses_user_data ? "given" : "random", get_plural_suffix(v->sample_count));
    if (v->shape_count)
        text = str_format(arena, "%s of %zu size%s", text.data, v->shape_count,
                          get_plural_suffix(v->shape_count));
    if (v->has_random_ops)
        text = str_format(arena, "%s, when both models draw the same random numbers", text.data);
    return text.data;
}

/* The verdict as one line. */
static const char *format_verdict(Arena *arena, const Verification *v)
{
    if (v->verdict == VERDICT_UNKNOWN)
        return str_format(arena, "not verified: %s", v->reason).data;
    if (v->verdict == VERDICT_DIFFERENT)
        return str_format(arena, "the models differ: %s", v->reason).data;
    return str_format(arena, "verified: the outputs %s on %s",
                      v->verdict == VERDICT_CLOSE ? "stay close at the lower precision" : "agree",
                      format_sample_summary(arena, v))
        .data;
}

static void print_verification_json(Session *session, const Verification *v)
{
    Buffer *out = session->output;
    json_open(out, "verification", "{");
    json_put_string(out, "verdict", str_from(verdict_names[v->verdict]));
    json_put_string(out, "summary", str_from(format_verdict(&session->arena, v)));
    json_put_int(out, "samples", (int64_t)v->sample_count);
    json_put_int(out, "sizes", (int64_t)v->shape_count);
    json_open(out, "outputs", "[");
    FOR_EACH (output, v->outputs) {
        json_open(out, NULL, "{");
        json_put_string(out, "name", output->name);
        json_put_string(out, "type", str_from(output->type));
        json_put_string(out, "verdict", str_from(verdict_names[output->verdict]));
        json_put_float(out, "absolute", output->difference.absolute);
        json_put_float(out, "relative", output->difference.relative);
        json_put_float(out, "overall", output->difference.overall);
        json_put_float(out, "allowed", output->allowed);
        json_put_int(out, "not_finite", output->difference.non_finite_count);
        json_put_bool(out, "constant", output->is_constant);
        buffer_append(out, STR("}"));
    }
    buffer_append(out, STR("]"));
    if (v->first_difference)
        json_put_string(out, "first_difference", str_from(v->first_difference));
    if (v->faulty_rule)
        json_put_string(out, "culprit", str_from(v->faulty_rule));
    buffer_append(out, STR("}"));
}

static Str describe_output_status(const OutputCheck *output)
{
    if (output->verdict == VERDICT_DIFFERENT)
        return output->difference.non_finite_count ? STR("differs in infinity or NaN")
                                                   : STR("differs");
    if (output->verdict == VERDICT_UNKNOWN)
        return STR("not verified");
    return output->is_constant ? STR("does not depend on the inputs") : STR("");
}

static void print_output_table(Session *session, const Verification *v)
{
    Arena *arena = &session->arena;
    TextTable grid = {arena, "llrrrl"};
    ADD_ROW(&grid, STR("output"), STR("type"), STR("max error"),
            v->is_lossy ? STR("overall") : STR("relative"), STR("allowed"));
    FOR_EACH (output, v->outputs) {
        const Difference *d = &output->difference;
        Str *cells = ADD_ROW(&grid, output->name,
                             str_from(output->type), [5] = describe_output_status(output));
        double metrics[] = {d->absolute, v->is_lossy ? d->overall : d->relative, output->allowed};
        for (size_t i = 0; i < COUNT_OF(metrics); i++)
            cells[2 + i] = d->type_mismatch ? STR("-") : str_format(arena, "%.2g", metrics[i]);
    }
    if (v->outputs.count)
        text_table_print(session->output, &grid);
}

void print_verification(Session *session, const Verification *v)
{
    bool quiet = session->options->quiet;
    if (session->options->json && (!quiet || session->output->size)) {
        print_verification_json(session, v);
        return;
    }
    if (!quiet)
        print_output_table(session, v);
    if (!quiet || v->verdict == VERDICT_UNKNOWN) {
        append_printable(session->output, str_from(format_verdict(&session->arena, v)));
        buffer_append(session->output, STR("\n"));
    }
}

void conclude_verification(Session *session, const Verification *v)
{
    Arena *arena = &session->arena;
    bool agrees = v->verdict <= VERDICT_CLOSE, quiet = session->options->quiet;
    if (session->options->json && !quiet) {
        json_open(session->output, NULL, "{");
        print_verification_json(session, v);
        buffer_append(session->output, STR("}\n"));
    } else if (agrees) {
        print_verification(session, v);
    } else if (!quiet) {
        print_output_table(session, v);
    }
    if (!session->options->json && !quiet)
        print_notes(session);
    if (agrees)
        return;
    const char *message = format_verdict(arena, v);
    if (v->first_difference)
        message = str_format(arena, "%s\n  the first tensor that differs is \"%s\"", message,
                             v->first_difference)
                      .data;
    fail(session->cx, v->verdict == VERDICT_UNKNOWN ? NF_UNSUPPORTED : NF_MISMATCH, "%s%s%s",
         message, v->diagnosis ? "\n  " : "", v->diagnosis ? v->diagnosis : "");
}
