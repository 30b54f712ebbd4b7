#include "formats/text/text.h"

static bool probe_text(const Container *container)
{
    Str bytes = container_get_bytes(container);
    return str_starts_with(bytes, "netfold ") || str_starts_with(bytes, "graph ");
}

const Format text_format = {
    .name = "nf",
    .title = "netfold text",
    .extensions = {".nf"},
    .has_optional_inputs = true,
    .can_elide_weights = true,
    .probe = probe_text,
    .read = text_read,
    .write = text_write,
};
