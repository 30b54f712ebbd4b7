/* Target profiles: an accelerator described in a text file, as docs/backends.md specifies. */
#ifndef NETFOLD_BACKEND_PROFILE_H
#define NETFOLD_BACKEND_PROFILE_H

#include "backend/engine.h"

/* Reads a profile. A syntax error fails with NF_INVALID and names the path and the line. */
Engine *read_profile(Arena *arena, const char *path);

#endif
