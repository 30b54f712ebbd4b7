/* Reading a model in any format. */
#ifndef NETFOLD_PIPELINE_LOAD_H
#define NETFOLD_PIPELINE_LOAD_H

#include "formats/format.h"
#include "session/session.h"

/* A model in a file, in a directory or in memory. */
typedef struct ModelLocation {
    const char *path;
    Str bytes;
    const Mapping *staged_file; /* Optional: an output that is not yet at `path`. */
} ModelLocation;

typedef struct LoadedModel {
    Model *model;
    const Format *format;
    const char *label; /* The model's name in messages. */
    uint64_t bytes;    /* The total size of its files. */
    bool has_state;    /* Set by load_for_evaluation() if runs share state. */
} LoadedModel;

/* Reads a model and sorts its graphs topologically. Error messages start with the label. */
LoadedModel load_model(Session *session, ModelLocation location);

#endif
