#pragma once

#include <string>
#include <string_view>

#include "sys/files.h"
#include "sys/stream.h"

namespace paddock::sys {

// A path may be longer than a socket address allows. Connecting never blocks.
Fd listen_unix(const fs::path& path);
Fd connect_unix(const fs::path& path);
std::pair<Fd, Fd> make_socket_pair();

// Sends one byte with a descriptor attached.
void send_descriptor(int socket, char byte, int descriptor);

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
