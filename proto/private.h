/*
 * How a private supervisor is started and reached. client-sdk/private.c is one end, and
 * supervisor/daemon/private.c the other. It serves one *host* process, and listens nowhere.
 *
 *     meshvisord --private --program FOLDER
 *     meshvisord --private --program FOLDER --manifest TEXT --executable PATH
 *     meshvisord --private --replay CRASHES
 *     meshvisord --private --program FOLDER --manifest TEXT
 *
 * In the second form the folder need hold nothing, and the worker finds the first of the host's
 * files at PRIVATE_ENCLOSURE_FD. In the third the files are the worker's standard streams. The
 * fourth is for a manifest with `command`, which runs in the folder, and is not granted it.
 *
 * The *tie* is a packet socket. Each packet brings a connection, and its end ends the supervisor.
 * Whatever name a request gives, it is about the one program.
 */
#ifndef PROTO_PRIVATE_H
#define PROTO_PRIVATE_H

#include "abi/task_file.h"

enum {
    PRIVATE_FIRST_FILE_FD = 3,
    PRIVATE_MAX_FILES = 3,
    PRIVATE_TIE_FD = PRIVATE_FIRST_FILE_FD + PRIVATE_MAX_FILES,

    PRIVATE_ENCLOSURE_FD = TASK_FILE_SCRATCH_FD /* so such a program can have no scratch */
};

#endif
