#include "waits/sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>

#include "waits/budget.h"

#define CACHED_SOCKETS 16384
#define MAX_CONNECTIONS (1 << 17) // On a host with more, TCP peers stay unknown.
#define CONNECTED_STATES (((2u << TCP_CLOSING) - 1) & ~(1u << TCP_TIME_WAIT | 1u << TCP_LISTEN))

enum protocol { PROTOCOL_OTHER, PROTOCOL_UNIX, PROTOCOL_TCP };

struct known_socket {
    uint32_t inode, peer;
    enum protocol protocol;
    uint64_t first_ns; // When it was first asked for.
    uint64_t due_ns;   // An unknown peer is looked for again from then on, as a connection may be accepted late.
};

struct connection {
    uint64_t addresses, peer_addresses; // Hashes of local then remote, and of remote then local.
    uint32_t inode, peer;
};

static struct known_socket known[CACHED_SOCKETS];
static int unix_fd = -1, tcp_fd = -1;

// The kernel cannot look a TCP socket up by its inode. So all are listed, a batch at a time.
static struct {
    struct buffer gathered, whole; // Of struct connection. `whole` is sorted by inode.
    uint64_t gathered_since_ns, whole_since_ns;
} tcp;

static bool send_request(int *fd, uint16_t type, uint16_t flags, void *body, size_t size) {
    if (*fd < 0)
        *fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    struct nlmsghdr header = {
        .nlmsg_len = NLMSG_LENGTH(size), .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags};
    struct iovec parts[] = {{&header, sizeof header}, {body, size}};
    return sendmsg(*fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)}, 0) > 0;
}

static uint32_t ask_unix_peer(uint32_t inode) {
    struct unix_diag_req request = {
        .sdiag_family = AF_UNIX,
        .udiag_ino = inode,
        .udiag_show = UDIAG_SHOW_PEER,
        .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg socket;
        struct rtattr attribute; // The first is the only one asked for, if the socket has a peer.
        uint32_t peer;
    } reply;
    bool has_replied = send_request(&unix_fd, SOCK_DIAG_BY_FAMILY, 0, &request, sizeof request) &&
                       recv(unix_fd, &reply, sizeof reply, 0) == sizeof reply;
    bool has_peer = has_replied && reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    return has_peer && reply.attribute.rta_type == UNIX_DIAG_PEER ? reply.peer : PEER_UNKNOWN;
}

// An IPv6 socket may be connected to an IPv4 one.
static uint64_t hash_address(uint8_t family, const uint32_t words[4], uint16_t port) {
    if (family == AF_INET || (!words[0] && !words[1] && words[2] == htonl(0xFFFF)))
        return mix_hash(mix_hash(0, port), words[family == AF_INET ? 0 : 3]);
    uint64_t hash = mix_hash(1, port);
    for (int index = 0; index < 4; index++)
        hash = mix_hash(hash, words[index]);
    return hash;
}

static void gather(const struct inet_diag_msg *socket) {
    uint64_t local = hash_address(socket->idiag_family, socket->id.idiag_src, socket->id.idiag_sport);
    uint64_t remote = hash_address(socket->idiag_family, socket->id.idiag_dst, socket->id.idiag_dport);
    struct connection connection = {
        mix_hash(mix_hash(0, local), remote), mix_hash(mix_hash(0, remote), local), socket->idiag_inode, PEER_REMOTE};
    if (tcp.gathered.size < MAX_CONNECTIONS * sizeof connection)
        buffer_append(&tcp.gathered, &connection, sizeof connection);
}

static int by_addresses(const void *left, const void *right) {
    const struct connection *one = left, *other = right;
    return (one->addresses > other->addresses) - (one->addresses < other->addresses);
}

static int by_inode(const void *left, const void *right) {
    const struct connection *one = left, *other = right;
    return (one->inode > other->inode) - (one->inode < other->inode);
}

static void end_listing(bool is_whole) {
    size_t count = tcp.gathered.size / sizeof(struct connection);
    if (is_whole && count && count < MAX_CONNECTIONS) {
        qsort(tcp.gathered.bytes, count, sizeof(struct connection), by_addresses);
        BUFFER_EACH(struct connection, connection, &tcp.gathered) {
            struct connection reversed = {.addresses = connection->peer_addresses};
            const struct connection *peer = bsearch(&reversed, tcp.gathered.bytes, count, sizeof *peer, by_addresses);
            connection->peer = peer ? peer->inode : PEER_REMOTE; // The inode is 0 until it is accepted.
        }
        qsort(tcp.gathered.bytes, count, sizeof(struct connection), by_inode);
    } else {
        buffer_free(&tcp.gathered);
    }
    buffer_free(&tcp.whole);
    tcp.whole = tcp.gathered;
    tcp.whole_since_ns = tcp.gathered_since_ns;
    tcp.gathered = (struct buffer){0};
    tcp.gathered_since_ns = 0;
}

// Reads on past a small batch: the kernel has then walked most of its table, and the rest of the answer is cheap.
static void list_tcp_batch(void) {
    static _Alignas(8) char batch[32768];
    if (!tcp.gathered_since_ns) {
        tcp.gathered_since_ns = now_ns();
        // This older form of the request covers IPv4 and IPv6 in one walk of the kernel's table.
        struct inet_diag_req request = {.idiag_states = CONNECTED_STATES};
        send_request(&tcp_fd, TCPDIAG_GETSOCK, NLM_F_DUMP, &request, sizeof request);
    }
    for (size_t total = 0; total < sizeof batch / 2;) {
        ssize_t size = recv(tcp_fd, batch, sizeof batch, 0);
        if (size <= 0)
            return end_listing(false);
        total += (size_t)size;
        for (struct nlmsghdr *header = (void *)batch; NLMSG_OK(header, size); header = NLMSG_NEXT(header, size)) {
            if (header->nlmsg_type != TCPDIAG_GETSOCK)
                return end_listing(header->nlmsg_type == NLMSG_DONE);
            gather(NLMSG_DATA(header));
        }
    }
}

static uint32_t listed_tcp_peer(uint32_t inode) {
    size_t count = tcp.whole.size / sizeof(struct connection);
    const struct connection *found =
        count ? bsearch(&(struct connection){.inode = inode}, tcp.whole.bytes, count, sizeof *found, by_inode) : NULL;
    return found ? found->peer : PEER_UNKNOWN;
}

// Returns false if the budget did not allow it.
static bool look_for_peer(struct known_socket *socket) {
    if (socket->protocol == PROTOCOL_UNIX) {
        if (!budget_allows(SEARCH_SOCKETS, false))
            return false;
        socket->peer = ask_unix_peer(socket->inode);
        budget_charge(SEARCH_SOCKETS);
        return true;
    }
    while (!(socket->peer = listed_tcp_peer(socket->inode)) && tcp.whole_since_ns < socket->due_ns) {
        if (!budget_allows(SEARCH_SOCKETS, false))
            return false;
        list_tcp_batch();
        budget_charge(SEARCH_SOCKETS);
    }
    return true;
}

static enum protocol protocol_of(int folder, int fd) {
    char path[64], name[32] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d/%d", folder, fd);
    getxattr(path, "system.sockprotoname", name, sizeof name - 1);
    return strncmp(name, "UNIX", 4) == 0 ? PROTOCOL_UNIX : strncmp(name, "TCP", 3) == 0 ? PROTOCOL_TCP : PROTOCOL_OTHER;
}

uint32_t socket_peer(int folder, int fd, uint32_t inode) {
    struct known_socket *socket = &known[inode % CACHED_SOCKETS];
    uint64_t time_ns = now_ns();
    if (socket->inode != inode)
        *socket = (struct known_socket){inode, PEER_UNKNOWN, protocol_of(folder, fd), time_ns, time_ns};
    if (socket->peer == PEER_UNKNOWN && socket->protocol != PROTOCOL_OTHER && time_ns >= socket->due_ns &&
        look_for_peer(socket))
        socket->due_ns = time_ns + (time_ns - socket->first_ns) + MILLISECOND_NS;
    return socket->peer;
}
