/* Whole graphs on concrete inputs. */
#include "expect.h"

#include "eval/eval.h"
#include "ops/build.h"

/* f(x: f32[n,2], y: f32[n,1]) = (z, z, x, 2n + 1), where z = (x + y)^2 */
static Graph *make_graph(Arena *arena)
{
    Model *model = model_new(arena);
    Graph *graph = graph_new(model);
    Builder b = builder_new(graph);
    Dim n = dim_new_input_symbol(model->dims, STR("n"));
    Value *x = graph_add_input(graph, STR("x"), ELEM_F32, &(Shape){2, {n, dim_from_int(2)}});
    Value *y = graph_add_input(graph, STR("y"), ELEM_F32, &(Shape){2, {n, dim_from_int(1)}});
    Value *sum = BUILD(&b, OP_ADD, x, y), *z = BUILD(&b, OP_MUL, sum, sum);
    Dim size = dim_add(dim_add(n, n), dim_from_int(1));
    graph_add_output(graph, STR("z"), z);
    graph_add_output(graph, STR("again"), z);
    graph_add_output(graph, STR("x"), x);
    graph_add_output(graph, STR("size"), value_from_dims(model, ELEM_I32, &(Shape){0}, &size));
    return graph;
}

static void count_value(void *count, const Value *value, const Tensor *tensor)
{
    EXPECT(tensor->elem == value->elem && tensor->data);
    ++*(int *)count;
}

static void test_results(Context *cx, const Graph *graph, int64_t n)
{
    float x[] = {1, 2, 3, 4, 5, 6}, y[] = {1, 0, -1}, z[] = {4, 9, 9, 16, 16, 25};
    Tensor in[] = {{ELEM_F32, 2, {n, 2}, x}, {ELEM_F32, 2, {n, 1}, y}}, out[4];
    int seen = 0;
    evaluate_graph(graph, in, out, &(EvalOptions){count_value, &seen});

    const float *expected[] = {z, z, x};
    for (int i = 0; i < 3; i++) {
        EXPECT(out[i].rank == 2 && out[i].shape[0] == n && out[i].shape[1] == 2);
        for (int64_t index = 0; index < 2 * n; index++)
            EXPECT(((float *)out[i].data)[index] == expected[i][index]);
        heap_free(cx, out[i].data);
    }
    EXPECT(*(int32_t *)out[3].data == 2 * n + 1 && seen == 4);
}

typedef struct InvalidCall {
    const Graph *graph;
    Tensor y;
} InvalidCall;

static void evaluate_invalid_call(void *data)
{
    const InvalidCall *call = data;
    Tensor in[] = {{ELEM_F32, 2, {3, 2}, (float[6]){0}}, call->y}, out[4];
    evaluate_graph(call->graph, in, out, NULL);
}

static void test_invalid_inputs(Context *cx, const Graph *graph)
{
    float y[6] = {0};
    const Tensor invalid_inputs[] = {{ELEM_UNKNOWN},
                                     {ELEM_I32, 2, {3, 1}, y},
                                     {ELEM_F32, 1, {3}, y},
                                     {ELEM_F32, 2, {3, 2}, y},
                                     {ELEM_F32, 2, {1, 1}, y}};
    for (size_t i = 0; i < COUNT_OF(invalid_inputs); i++) {
        EXPECT(call_protected(cx, evaluate_invalid_call,
                              &(InvalidCall){graph, invalid_inputs[i]}) == NF_USAGE);
        EXPECT(strstr(get_error_message(cx), "input \"y\""));
    }
}

static void run_all_tests(void *cx)
{
    Arena arena = {.cx = cx};
    const Graph *graph = make_graph(&arena);
    for (int64_t n = 0; n <= 3; n++)
        test_results(cx, graph, n);
    test_invalid_inputs(cx, graph);
}

int main(void)
{
    return run_tests(run_all_tests);
}
