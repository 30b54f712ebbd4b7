/* Measuring the sensitivity of a model's outputs to rounding.
 *
 * No fixed tolerance suits both a deep network and one that subtracts nearly equal numbers or
 * rounds them. So the model is run with each inexact result perturbed by a few ULPs, and the change
 * of the outputs is the measure (Monte Carlo arithmetic). */
#ifndef NETFOLD_EVAL_NOISE_H
#define NETFOLD_EVAL_NOISE_H

#include "eval/eval.h"

/* As evaluate_graph(), with noise. Runs 2n and 2n + 1 perturb every number in opposite directions,
 * so one of them crosses any threshold that the number lies on. A nonzero `min_epsilon` simulates a
 * precision lower than the graph's. The observer of `options` gets each result before it is
 * perturbed. */
void evaluate_with_noise(const Graph *graph, const Tensor *in, Tensor *out, EvalOptions options,
                         int run, double min_epsilon);

#endif
