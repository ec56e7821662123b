#include "egress/gateway/resolver.h"

#include <ares.h>
#include <sys/epoll.h>

#include <array>
#include <span>

#include <fmt/ranges.h>

#include "sys/stream.h"

namespace paddock::egress {
namespace {

constexpr Duration kLookupPatience = 10s;
constexpr int kLongestCacheSeconds = 60;
constexpr std::size_t kMaxCachedNames = 4096;
constexpr std::size_t kMaxAddresses = 16;

}  // namespace

// One question, on sockets of its own, so that each has a new source port and ends with its task.
class Resolver::Lookup {
 public:
  Lookup(Loop& loop, const std::string& servers)
      : sockets_(loop, sys::Fd(sys::check(::epoll_create1(EPOLL_CLOEXEC), "make an epoll set"))) {
    ares_options options{};
    options.flags = ARES_FLAG_NOALIASES | ARES_FLAG_NOSEARCH;
    options.timeout = 1500;
    options.tries = 3;
    options.lookups = const_cast<char*>("fb");
    options.sock_state_cb = watch;
    options.sock_state_cb_data = this;
    ares_channel channel = nullptr;
    // No search domains: with them, an allowed name could mean some other host.
    int status = ares_init_options(&channel, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                                       ARES_OPT_DOMAINS | ARES_OPT_SOCK_STATE_CB);
    channel_.reset(channel);
    if (status == ARES_SUCCESS && !servers.empty())
      status = ares_set_servers_ports_csv(channel, servers.c_str());
    if (status != ARES_SUCCESS) throw Error(ErrorKind::internal, "cannot ask DNS: {}", ares_strerror(status));
  }

  void ask_addresses(const std::string& name) {
    ares_addrinfo_hints hints{};
    hints.ai_flags = ARES_AI_NOSORT;
    hints.ai_family = AF_UNSPEC;
    ares_getaddrinfo(channel_.get(), name.c_str(), nullptr, &hints, take_addresses, this);
  }

  void ask_records(const std::string& name, int type) {
    ares_query(channel_.get(), name.c_str(), 1, type, take_message, this);
  }

  Task<> finish() {
    for (const Deadline deadline = after(kLookupPatience); !done_;) {
      if (Clock::now() > deadline) co_return conclude(ARES_ETIMEOUT);
      try {
        co_await sockets_.readable(after(250ms));
      } catch (const Error&) {
        ares_process_fd(channel_.get(), ARES_SOCKET_BAD, ARES_SOCKET_BAD);  // Repeats what is overdue.
      }
      std::array<epoll_event, 8> events{};
      const int count = std::max(0, ::epoll_wait(sockets_.fd(), events.data(), events.size(), 0));
      for (const epoll_event& event : std::span(events).first(count)) {
        ares_process_fd(channel_.get(), event.events == EPOLLOUT ? ARES_SOCKET_BAD : event.data.fd,
                        (event.events & EPOLLOUT) != 0 ? event.data.fd : ARES_SOCKET_BAD);
      }
    }
  }

  Answer answer;
  int seconds_to_live = kLongestCacheSeconds;

 private:
  static void watch(void* self, int socket, int readable, int writable) {
    const int set = static_cast<Lookup*>(self)->sockets_.fd();
    epoll_event event{.events = (readable != 0 ? EPOLLIN : 0U) | (writable != 0 ? EPOLLOUT : 0U),
                      .data = {.fd = socket}};
    ::epoll_ctl(set, EPOLL_CTL_DEL, socket, nullptr);
    if (event.events != 0) ::epoll_ctl(set, EPOLL_CTL_ADD, socket, &event);
  }

  static void take_addresses(void* self, int status, int /*timeouts*/, ares_addrinfo* found) {
    Lookup& lookup = *static_cast<Lookup*>(self);
    std::vector<sys::IpAddress>& addresses = lookup.answer.addresses;
    for (const int family : {AF_INET, AF_INET6}) {
      for (const auto* node = found != nullptr ? found->nodes : nullptr; node != nullptr;
           node = node->ai_next) {
        if (node->ai_family == family) addresses.push_back(sys::IpEndpoint::from(node->ai_addr)->address);
        lookup.seconds_to_live = std::min(lookup.seconds_to_live, node->ai_ttl);
      }
    }
    ares_freeaddrinfo(found);
    addresses.resize(std::min(addresses.size(), kMaxAddresses));
    lookup.conclude(status == ARES_SUCCESS && addresses.empty() ? ARES_ENODATA : status);
  }

  static void take_message(void* self, int status, int /*timeouts*/, unsigned char* message, int size) {
    Lookup& lookup = *static_cast<Lookup*>(self);
    if (status == ARES_SUCCESS) lookup.answer.message.assign(message, message + size);
    lookup.conclude(status == ARES_ENODATA ? ARES_SUCCESS : status);
  }

  void conclude(int status) {
    if (std::exchange(done_, true) || status == ARES_SUCCESS) return;
    answer.does_not_exist = status == ARES_ENOTFOUND || status == ARES_ENODATA;
    answer.problem = answer.does_not_exist ? "there is no such name" : ares_strerror(status);
  }

  bool done_ = false;
  sys::Stream sockets_;
  std::unique_ptr<ares_channeldata, void (*)(ares_channel)> channel_{nullptr, ares_destroy};
};

Resolver::Resolver(Loop& loop, const std::vector<std::string>& servers)
    : loop_(loop), servers_(fmt::to_string(fmt::join(servers, ","))) {}

Task<Resolver::Answer> Resolver::addresses(std::string name) {
  if (const auto address = sys::IpAddress::parse(name)) co_return Answer{.addresses = {*address}};
  try {
    const auto turn = co_await asking_.lock(name, after(kLookupPatience));
    if (const auto known = cache_.find(name); known != cache_.end() && Clock::now() < known->second.until)
      co_return Answer{.addresses = known->second.addresses};
    Lookup lookup(loop_, servers_);
    lookup.ask_addresses(name);
    co_await lookup.finish();
    if (cache_.size() >= kMaxCachedNames) cache_.clear();
    if (lookup.answer.problem.empty())
      cache_[name] = {lookup.answer.addresses, after(std::chrono::seconds(lookup.seconds_to_live))};
    co_return lookup.answer;
  } catch (const Error& error) {
    co_return Answer{.problem = error.what()};
  }
}

Task<Resolver::Answer> Resolver::records(std::string name, int type) {
  Lookup lookup(loop_, servers_);
  lookup.ask_records(name, type);
  co_await lookup.finish();
  co_return lookup.answer;
}

}  // namespace paddock::egress
