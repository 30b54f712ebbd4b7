/* Speculative rewriting of a scratch graph that is not part of the model. */
#ifndef NETFOLD_REWRITE_SPECULATE_H
#define NETFOLD_REWRITE_SPECULATE_H

#include "rewrite/rule.h"

/* Like call_protected(), with `graph` temporarily the only graph of its model. */
NfStatus call_with_isolated_graph(Graph *graph, void (*work)(void *data), void *data);

/* Applies `rules` to `graph` without counting or reporting rewrites. Returns NF_OK, NF_INVALID or
 * NF_UNSUPPORTED. `b` is the builder that the calling pass received. */
NfStatus rewrite_speculatively(Builder *b, Graph *graph, const RuleSet *rules);

/* Canonicalizes `graph` speculatively, and returns whether that proves that it can never run. */
bool is_provably_invalid(Builder *b, Graph *graph);

#endif
