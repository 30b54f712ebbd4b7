/* Conversion between NfTensor and internal tensors. */
#ifndef NETFOLD_API_TENSORS_H
#define NETFOLD_API_TENSORS_H

#include "session/session.h"

/* Validates `tensors` and appends copies of them to `list`. Fails with NF_USAGE, and then leaves
 * `list` unchanged. */
void import_tensors(Arena *arena, NfTensors tensors, NamedTensors *list);

/* Copies the tensors into the session's result buffer. */
NfTensors export_tensors(Session *session, NamedTensors named);

#endif
