/* The options that change the inputs and outputs of the main graph. The functions fail with
 * NF_USAGE on names and shapes that do not match it. */
#ifndef NETFOLD_PIPELINE_INTERFACE_INTERFACE_H
#define NETFOLD_PIPELINE_INTERFACE_INTERFACE_H

#include "ir/graph.h"
#include "session/options.h"

/* Returns whether the user's `typed` refers to `name`. `x` and `x:0` are the same tensor. */
bool is_same_tensor_name(Str typed, Str name);

/* Returns the port that `typed` refers to, or NULL. */
Port *find_port(const Ports *ports, Str typed);

/* Returns the only required input, or NULL unless there is exactly one. */
Port *get_single_input(const Graph *graph);

/* Returns the names of the required inputs as a list for a message. */
const char *format_input_names(const Graph *graph);

/* The state of applying --inputs and --outputs. An inner tensor that becomes an input may have no
 * type until its producers are canonicalized, so extra outputs keep those producers live. */
typedef struct Cut {
    Graph *graph;
    size_t input_count, output_count; /* The number of leading ports to retain. */
    const bool *is_live;              /* Indexed by value id; NULL if unused inputs are retained. */
    Values untyped;                   /* The new input that each extra output types. */
    bool assumes_equal_dims;
} Cut;

/* Selects the inputs and outputs, then calls set_input_shapes(), which can refer to the new
 * inputs. */
Cut cut_begin(Model *model, const Options *options);

/* Propagates types to the new inputs. Returns whether any type changed. */
bool cut_propagate_types(Cut *cut);

/* Removes the extra outputs. Fails if a new input still has no type. */
void cut_remove_extra_outputs(Cut *cut);

/* Removes the inputs that were not selected. Call it after dead code elimination. */
void cut_finish(Cut *cut);

/* Applies --input-shape, --assume-equal-dims and --dim. */
void set_input_shapes(Model *model, const Options *options);

/* Converts optional inputs to constants, or adds a note that suggests it. */
void freeze_inputs(Model *model, const Options *options, bool output_has_optional_inputs);

/* Applies --channels-last and --channels-first to a model whose types are inferred. */
void move_channels(Model *model, const Options *options);

/* Adds a note if --channels-last or --channels-first would remove a transpose. */
void suggest_channel_moves(Model *model, Layout preferred);

#endif
