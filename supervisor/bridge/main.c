/* meshvisor-nats: the command line, and start-up. */
#include "base/array.h"
#include "bridge/relay.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct bridge bridge = {.prefix = "meshvisor"};

static void on_connected(natsConnection *nats, void *unused)
{
    (void)nats, (void)unused;
}

static bool connect_to(const char *url, struct error *error)
{
    natsOptions *options = NULL;
    natsStatus status = natsOptions_Create(&options);

    if (status == NATS_OK && (status = natsOptions_SetURL(options, url)) == NATS_OK) {
        natsOptions_SetNoEcho(options, true);
        natsOptions_SetSendAsap(options, true);
        natsOptions_SetMaxReconnect(options, -1);
        natsOptions_SetReconnectWait(options, 100);
        natsOptions_SetRetryOnFailedConnect(options, true, on_connected, NULL);
        status = natsConnection_Connect(&bridge.nats, options);
    }
    natsOptions_Destroy(options);
    return status == NATS_OK || status == NATS_NOT_YET_CONNECTED ||
           error_set(error, "cannot use NATS: %s", natsStatus_GetText(status));
}

int main(int argc, char **argv)
{
    static const struct option known[] = {{"nats", required_argument, NULL, 'n'},
                                          {"export", required_argument, NULL, 'e'},
                                          {"socket", required_argument, NULL, 's'},
                                          {0}};
    const char *url = NULL;
    struct error error;
    sigset_t stops;
    int number;

    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'n')
            url = optarg;
        else if (option == 's')
            bridge.socket = optarg;
        else if (option == 'e' && bridge.export_count < ARRAY_LEN(bridge.exports))
            bridge.exports[bridge.export_count++] = optarg;
        else
            return 2;
    }
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);
    if (!url)
        return 2;
    if (!connect_to(url, &error) || !relay_start(&bridge, &error)) {
        fprintf(stderr, "meshvisor-nats: %s\n", error.text);
        return EXIT_FAILURE;
    }
    sigwait(&stops, &number);
    _exit(EXIT_SUCCESS);
}
