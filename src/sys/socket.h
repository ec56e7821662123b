#pragma once

#include <sys/socket.h>

#include <deque>
#include <span>
#include <string>
#include <string_view>

#include "sys/files.h"
#include "sys/stream.h"

namespace paddock::sys {

// A path may be longer than a socket address allows. Connecting never blocks.
Fd listen_unix(const fs::path& path);
Fd connect_unix(const fs::path& path);
std::pair<Fd, Fd> make_socket_pair();

// Sends one byte with descriptors attached. False if that would block.
bool send_descriptors(int socket, char byte, std::span<const int> descriptors);
// As `try_read`, and appends the descriptors that came with the bytes.
std::optional<std::size_t> receive_descriptors(int socket, std::span<char> buffer,
                                               std::deque<Fd>& descriptors);

template <class Value>
void set_option(int socket, int level, int name, Value value) {
  check(::setsockopt(socket, level, name, &value, sizeof value), "set a socket option");
}

struct TcpListener {
  Fd socket;
  std::string address;  // As bound, in a URL's form: "127.0.0.1:8080", "[::1]:8080".
  bool loopback = false;
};

// These resolve names, which blocks.
TcpListener listen_tcp(const std::string& host, const std::string& port);
Fd connect_tcp(const std::string& host, const std::string& port, Duration patience);

Task<Fd> accept(Stream& listener);

}  // namespace paddock::sys
