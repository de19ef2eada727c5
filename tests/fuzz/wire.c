#include "tests/fuzz/wire.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 50000,
    LONGEST_REPLY = 4000 /* that a server's max_control_line leaves room for */
};

static int server_end;
static natsConnection *connection;
static natsSubscription *subscription;

static void *greet(void *listener)
{
    char heard[1024] = "";

    CHECK((server_end = accept(*(int *)listener, NULL, NULL)) >= 0);
    setsockopt(server_end, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    dprintf(server_end, "INFO {\"headers\": true, \"proto\": 1, \"max_payload\": 2048}\r\n");
    for (size_t len = 0; !strstr(heard, "PING\r\n"); len++)
        CHECK(len < sizeof heard - 1 && read(server_end, heard + len, 1) == 1);
    dprintf(server_end, "PONG\r\n");
    return NULL;
}

static int listen_on_loopback(char *url, size_t size)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    CHECK(bind(fd, (struct sockaddr *)&address, len) == 0 && listen(fd, 1) == 0);
    CHECK(getsockname(fd, (struct sockaddr *)&address, &len) == 0);
    snprintf(url, size, "nats://127.0.0.1:%d", ntohs(address.sin_port));
    return fd;
}

natsConnection *wire_connection(void)
{
    char url[64];
    natsOptions *options;
    pthread_t greeter;

    if (connection)
        return connection;
    int listener = listen_on_loopback(url, sizeof url);
    CHECK(pthread_create(&greeter, NULL, greet, &listener) == 0);
    CHECK(natsOptions_Create(&options) == NATS_OK && natsOptions_SetURL(options, url) == NATS_OK);
    natsOptions_SetPingInterval(options, 0); /* nobody would answer */
    natsOptions_SetAllowReconnect(options, false);
    natsOptions_SetTimeout(options, PATIENCE_MS);
    CHECK(natsConnection_Connect(&connection, options) == NATS_OK);
    CHECK(natsConnection_SubscribeSync(&subscription, connection, "in.*") == NATS_OK);
    natsOptions_Destroy(options);
    pthread_join(greeter, NULL);
    close(listener);
    return connection;
}

static void take_word(struct input *input, char word[LONGEST_REPLY + 1])
{
    size_t len = 0;

    for (int byte; len < LONGEST_REPLY && !strchr(" \t\r\n", byte = (int)input_number(input, 1));)
        word[len++] = (char)byte;
    word[len] = '\0';
}

natsMsg *wire_receive(struct input *input)
{
    uint32_t number = input_number(input, 2), body = input_number(input, 1);
    char reply[LONGEST_REPLY + 1];
    natsMsg *message = NULL;

    take_word(input, reply);
    if (body < input->len)
        dprintf(server_end, "HMSG in.%u 1 %s %zu %zu\r\n", number, reply, input->len - body,
                input->len);
    else
        dprintf(server_end, "MSG in.%u 1 %s %zu\r\n", number, reply, input->len);
    CHECK(write(server_end, input->bytes, input->len) == (ssize_t)input->len);
    dprintf(server_end, "\r\n");

    natsStatus status = natsSubscription_NextMsg(&message, subscription, PATIENCE_MS);
    CHECK(status == NATS_OK || status == NATS_NO_RESPONDERS);
    return message;
}
