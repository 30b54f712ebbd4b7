#include "formats/format.h"

const Mapping *map_source(Model *model, const char *path)
{
    const Mapping *mapping = map_file(model->arena, path);
    PUSH(model->arena, model->sources, mapping);
    return mapping;
}

Output *destination_open(Arena *arena, Destination *destination)
{
    Output *output = destination->path
                         ? transaction_create_file(destination->transaction, destination->path,
                                                   destination->symlink_policy)
                         : output_new_in_memory(arena, destination->allocator);
    if (!destination->model_file)
        destination->model_file = output;
    return output;
}
