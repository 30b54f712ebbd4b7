#include "pipeline/canonicalize.h"

#include "passes/passes.h"
#include "pipeline/interface/interface.h"
#include "pipeline/shared_passes.h"
#include "pipeline/unsupported_ops.h"

void canonicalize_model(Compilation *compilation)
{
    Model *model = compilation->model;
    const Options *options = compilation->session->options;
    const Format *format = compilation->format;
    Pass rules = {"rules", .rules = &compilation->canonical};

    freeze_inputs(model, options, !format || format->has_optional_inputs);
    set_constant_budget(model);
    Cut cut = cut_begin(model, options);
    do
        run_passes(compilation, "canonicalize", ONCE, PASSES(&dead_code_pass, &rules));
    while (cut_propagate_types(&cut));
    cut_remove_extra_outputs(&cut);
    if (cut.untyped.count)
        run_passes(compilation, "canonicalize", ONCE, PASSES(&dead_code_pass));
    cut_finish(&cut);
    move_channels(model, options);
    if (compilation->target.needs_static_shapes)
        require_static_inputs(compilation);
}
