#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace paddock::volume {

// `paddock __volume SIZE` serves one volume, in a jail.
constexpr std::string_view kServerCommand = "__volume";
constexpr const char* kDataInJail = "/volume";
// Each byte on this socket brings a connection. The server ends when it closes.
constexpr int kControlFd = 3;

// Begins the name of a client that lasts as long as its one connection, and so repeats nothing.
constexpr std::string_view kVisitorPrefix = "visitor-";

enum class Purpose : std::uint8_t { read, write, forget };

// The first bytes of a connection, which the host writes before it hands that over.
struct Greeting {
  Purpose purpose = Purpose::read;
  std::array<char, 63> client{};
};

int server_main(std::string_view size_bytes);

}  // namespace paddock::volume
