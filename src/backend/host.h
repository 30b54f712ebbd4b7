/* The functions that a plug-in calls through NfHost. */
#ifndef NETFOLD_BACKEND_HOST_H
#define NETFOLD_BACKEND_HOST_H

#include "netfold/backend.h"

/* These set the functions of `host` that cannot fail, and those that can. `host` must be the member
 * of an Engine. */
void init_host_inspection(NfHost *host);
void init_host_services(NfHost *host);

#endif
