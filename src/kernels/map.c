/* Element-wise loops over tensors. A broadcast operand is materialized one block at a time. */
#include "kernels/map.h"

#include "base/parallel.h"

enum { BLOCK_BYTES = 1 << 14, TASK_BYTES = 1 << 17 };

typedef struct Map {
    MapLoop *loop;
    const void *data;
    const Tensor *operands;
    int operand_count;
    Tensor *result;
    View views[MAX_MAP_OPERANDS];
    int64_t count, block, task; /* In elements. */
} Map;

static void run_map_task(void *data, size_t index, int worker)
{
    (void)worker;
    const Map *map = data;
    int64_t start = (int64_t)index * map->task, end = MIN(start + map->task, map->count);
    _Alignas(64) char blocks[MAX_MAP_OPERANDS][BLOCK_BYTES];
    for (int64_t first = start; first < end; first += map->block) {
        int64_t count = MIN(map->block, end - first);
        const void *runs[MAX_MAP_OPERANDS];
        for (int i = 0; i < map->operand_count; i++) {
            const Tensor *operand = &map->operands[i];
            const View *view = &map->views[i];
            size_t size = elem_count_bytes(operand->elem, 1);
            bool is_dense = view->rank == 1 && view->strides[0] == 1;
            bool is_scalar = view->rank == 1 && view->strides[0] == 0;
            runs[i] = is_dense ? (const char *)operand->data + (size_t)first * size : blocks[i];
            if (!is_dense && (!is_scalar || first == start))
                view_copy_range(blocks[i], operand->data, view, first, count, size);
        }
        map->loop((char *)map->result->data + elem_count_bytes(map->result->elem, first), runs,
                  count, map->data);
    }
}

void map_tensors(Context *cx, MapLoop *loop, const void *data, const Tensor *operands, int count,
                 Tensor *result)
{
    Map map = {loop, data, operands, count, result, .count = tensor_get_count(result)};
    if (map.count == 0)
        return;
    int64_t widest = 1;
    for (int i = 0; i < count; i++) {
        View view =
            view_broadcast(operands[i].rank, operands[i].shape, result->rank, result->shape);
        map.views[i] = view_simplify(&view);
        widest = MAX(widest, (int64_t)elem_count_bytes(operands[i].elem, 1));
    }
    map.block = BLOCK_BYTES / widest;
    map.task = TASK_BYTES / widest;
    parallel_for(cx, (size_t)ceil_divide(map.count, map.task), run_map_task, &map);
}
