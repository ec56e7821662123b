#include "sys/duplex.h"

namespace paddock::sys {
namespace {

constexpr Duration kStalledPeerPatience = 1h;
constexpr Duration kQuietPeerPatience = 24h;

Task<> copy_to_end(Duplex& from, std::string bytes, Duplex& to) {
  for (std::size_t count = 1; count > 0;) {
    if (!bytes.empty()) co_await to.write(bytes, after(kStalledPeerPatience));
    bytes.clear();
    count = co_await from.read(bytes, after(kQuietPeerPatience));
  }
  to.end_output();
}

}  // namespace

Task<> splice(Duplex& a, std::string early, Duplex& b) {
  co_await together(copy_to_end(a, std::move(early), b), copy_to_end(b, "", a));
  co_await a.drain(after(kStalledPeerPatience));
  co_await b.drain(after(kStalledPeerPatience));
}

}  // namespace paddock::sys
