/* Looks up inputs and outputs by the names that the user gives. */
#include "pipeline/interface/interface.h"

static Str strip_zero_suffix(Str name)
{
    return str_ends_with(name, ":0") ? (Str){name.data, name.size - 2} : name;
}

bool is_same_tensor_name(Str typed, Str name)
{
    return str_is_equal(strip_zero_suffix(typed), strip_zero_suffix(name));
}

Port *find_port(const Ports *ports, Str typed)
{
    Port *found = NULL;
    FOR_EACH (port, *ports)
        if (str_is_equal(typed, port->name) || (!found && is_same_tensor_name(typed, port->name)))
            found = port;
    return found;
}

Port *get_single_input(const Graph *graph)
{
    Port *found = NULL;
    FOR_EACH (port, graph->inputs) {
        if (port->default_value)
            continue;
        if (found)
            return NULL;
        found = port;
    }
    return found;
}

const char *format_input_names(const Graph *graph)
{
    Buffer names = {.cx = graph->model->cx};
    FOR_EACH (port, graph->inputs)
        if (!port->default_value)
            buffer_printf(&names, "%s\"" STR_FMT "\"", names.size ? ", " : "", STR_ARG(port->name));
    return names.size ? names.data : "none";
}
