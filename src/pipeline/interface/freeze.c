/* Converts optional inputs to constants. */
#include "pipeline/interface/interface.h"

void freeze_inputs(Model *model, const Options *options, bool output_has_optional_inputs)
{
    Graph *graph = model->graphs.items[0];
    bool freezes = options->freeze_initializers || !output_has_optional_inputs;
    size_t optional_count = 0, retained_count = 0;
    FOR_EACH (port, graph->inputs) {
        optional_count += port->default_value != NULL;
        if (port->default_value && freezes) {
            port->default_value->name = port->name;
            value_replace_uses(port->value, port->default_value);
        } else {
            port->value->index = (int)retained_count;
            graph->inputs.items[retained_count++] = *port;
        }
    }
    graph->inputs.count = retained_count;
    if (!optional_count || options->freeze_initializers)
        return;
    if (freezes)
        add_note(model->cx,
                 "%zu optional inputs became constants, because the output format has no optional "
                 "inputs",
                 optional_count);
    else
        add_note(model->cx,
                 "%zu initializers are also inputs, so they are not constants; "
                 "--freeze-initializers lets them be optimized",
                 optional_count);
}
