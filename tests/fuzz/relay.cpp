// A hostile guest against the proxy's HTTP/1.1 and HTTP/2. Whatever is passed on must be read by the next
// hop as the very requests that were accepted.

#include <sys/socket.h>

#include "http/relay/leg.h"
#include "sys/socket.h"

namespace paddock::http {
namespace {

struct Seen {
  std::vector<std::string> complete;
  int open = 0;
};

// Records one request. With a next hop it passes it on, and otherwise it answers.
class Hop final : public Leg::Listener, public std::enable_shared_from_this<Hop> {
 public:
  using Dial = std::function<std::shared_ptr<Connection>()>;

  Hop(Leg& inward, Seen& seen, Dial dial) : inward_(&inward), seen_(seen), dial_(std::move(dial)) {
    ++seen_.open;
  }
  Hop(const Hop&) = delete;
  Hop& operator=(const Hop&) = delete;
  ~Hop() override { --seen_.open; }

  void on_head(Leg& leg, Head head) override {
    if (&leg != inward_) return inward_->send_head(head);
    if (head.method == "CONNECT") return leave(&Leg::cut);
    text_ = fmt::format("{} {} {}\n", head.method, head.authority, head.target);
    if (!dial_) return;
    outward_ = &dial_()->open(shared_from_this());
    outward_->send_head(head);
  }

  void on_body(Leg& leg, std::string_view data) override {
    if (&leg != inward_) return;
    text_.append(data);
    if (outward_ != nullptr) outward_->send_body(data);
  }

  void on_end(Leg& leg, Headers trailers) override {
    if (&leg == inward_) seen_.complete.push_back(text_);
    if (&leg == inward_ && outward_ != nullptr) return outward_->send_end(trailers);
    if (&leg == inward_) inward_->send_head({.status = 204});
    inward_->send_end({});
    leave(&Leg::release);
  }

  void on_abort(Leg& leg, const Abort& /*abort*/) override {
    (&leg == inward_ ? inward_ : outward_) = nullptr;
    leave(&Leg::cut);
  }

  void on_drained(Leg& /*leg*/) override {}

 private:
  void leave(void (Leg::*how)()) {
    for (Leg** leg : {&outward_, &inward_}) {
      if (*leg != nullptr) (std::exchange(*leg, nullptr)->*how)();
    }
  }

  Leg* inward_;
  Leg* outward_ = nullptr;
  Seen& seen_;
  Dial dial_;
  std::string text_;
};

std::unique_ptr<Socket> socket_on(sys::Reactor& reactor, sys::Fd fd) {
  sys::set_nonblocking(fd.get());
  return std::make_unique<Socket>(reactor, std::move(fd));
}

void relay(std::string_view bytes, bool http2) {
  Loop loop;
  sys::Reactor reactor(loop);
  Seen first;
  Seen second;
  std::vector<std::weak_ptr<Connection>> all;
  const Hop::Dial dial = [&] {
    auto [near, far] = sys::make_socket_pair();
    const auto answer = [&](Leg& leg) { return std::make_shared<Hop>(leg, second, nullptr); };
    all.push_back(Connection::start_http1(socket_on(reactor, std::move(far)), {.accept = answer}));
    return all.emplace_back(Connection::start_http1(socket_on(reactor, std::move(near)), {})).lock();
  };
  auto [guest, gateway] = sys::make_socket_pair();
  const auto pass_on = [&](Leg& leg) { return std::make_shared<Hop>(leg, first, dial); };
  const auto start = http2 ? Connection::start_http2 : Connection::start_http1;
  all.push_back(start(socket_on(reactor, std::move(gateway)), {.accept = pass_on}));
  for (const std::string_view part : {bytes.substr(0, bytes.size() / 2), bytes.substr(bytes.size() / 2)}) {
    ::send(guest.get(), part.data(), part.size(), MSG_NOSIGNAL);
    while (loop.poll() > 0) {
    }
  }
  for (const auto& connection : all) {
    if (const auto open = connection.lock()) open->cut();
  }
  while (loop.poll() > 0) {
  }
  const auto was_accepted = [&](const std::string& request) {
    return std::ranges::count(first.complete, request) > 0;
  };
  const bool smuggled = !http2 && !std::ranges::all_of(second.complete, was_accepted);
  const bool leaked =
      first.open + second.open > 0 || !std::ranges::all_of(all, &std::weak_ptr<Connection>::expired);
  if (smuggled || leaked || second.complete.size() > all.size() / 2) std::abort();
}

}  // namespace
}  // namespace paddock::http

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using std::string_literals::operator""s;
  // Sound starts, so that the fuzzer reaches the headers, the bodies and the frames.
  const std::string preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"s;
  const std::array starts{""s, "POST / HTTP/1.1\r\nHost: a\r\n"s,
                          "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"s, preface,
                          preface + "\0\0\6\1\4\0\0\0\1\x83\x87\x84\1\1a"s};
  if (size == 0) return 0;
  const std::string& start = starts.at(data[0] % starts.size());
  paddock::http::relay(start + std::string(data + 1, data + size), start.starts_with("PRI"));
  return 0;
}
