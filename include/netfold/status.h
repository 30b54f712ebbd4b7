/* The status codes of the API. */
#ifndef NETFOLD_STATUS_H
#define NETFOLD_STATUS_H

typedef enum NfStatus {
    NF_OK,
    NF_INVALID,     /* The model breaks its format's rules or cannot run. */
    NF_UNSUPPORTED, /* The model is valid, but netfold or the target cannot express it. */
    NF_IO,          /* A file could not be read or written. */
    NF_NO_MEMORY,
    NF_USAGE,    /* An option or argument is wrong. */
    NF_MISMATCH, /* Two models compute different results. */
    NF_CANCELLED,
    NF_INTERNAL /* A bug in netfold or in a plug-in. */
} NfStatus;

#endif
