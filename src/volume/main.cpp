#include "volume/main.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/file.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <list>

#include "sys/socket.h"
#include "sys/text.h"
#include "volume/service.h"

namespace paddock::volume {
namespace {

// A client that does not read its replies is not read either.
constexpr std::size_t kMaxUnsent = 1 * kMiB;
constexpr int kRequestsInTurn = 8;

class Connection {
 public:
  Connection(sys::Fd socket, Client client) : socket_(std::move(socket)), client_(std::move(client)) {}

  const Client& client() const { return client_; }
  bool has_work() const { return may_have_request_ && has_room(); }

  pollfd interest() const {
    const int events = (may_have_request_ ? 0 : POLLIN) | (output_.empty() ? 0 : POLLOUT);
    return {.fd = socket_.get(), .events = static_cast<short>(events), .revents = 0};
  }

  // False when the connection is over.
  bool take_turn(Service& service) {
    static std::array<char, 256 * kKiB> buffer;
    if (!may_have_request_) {
      const std::optional<std::size_t> count = sys::try_read(socket_.get(), buffer);
      if (count == 0) return false;
      input_.append({buffer.data(), count.value_or(0)});
      may_have_request_ = true;
    }
    std::optional<files::Request> request = files::parse_request(input_.view());
    for (int turn = 0; request && turn < kRequestsInTurn && has_room(); ++turn) {
      service.answer(client_, *request, output_);
      input_.drop(request->size());
      request = files::parse_request(input_.view());
    }
    may_have_request_ = request.has_value();
    if (output_.empty()) return true;
    const std::optional<std::size_t> sent = sys::try_write(socket_.get(), output_.view());
    output_.drop(sent.value_or(0));
    return sent.has_value();
  }

 private:
  bool has_room() const { return output_.size() < kMaxUnsent; }

  sys::Fd socket_;
  Client client_;
  link::ByteQueue input_;
  link::ByteQueue output_;
  bool may_have_request_ = false;
};

class Server {
 public:
  explicit Server(Service& service) : service_(service) {}

  void run() {
    for (;;) {
      std::vector<pollfd> watched;
      for (const Connection& connection : connections_) watched.push_back(connection.interest());
      watched.push_back({.fd = kControlFd, .events = POLLIN, .revents = 0});
      const bool has_work = std::ranges::any_of(connections_, &Connection::has_work);
      if (::poll(watched.data(), watched.size(), has_work ? 0 : -1) < 0) continue;
      auto connection = connections_.begin();
      for (std::size_t i = 0; connection != connections_.end(); ++i) {
        const bool goes_on = (watched[i].revents == 0 && !connection->has_work()) || serve(*connection);
        if (!goes_on && connection->client().is_visitor()) service_.forget(connection->client().name);
        connection = goes_on ? std::next(connection) : connections_.erase(connection);
      }
      if (watched.back().revents != 0 && !accept()) return;
    }
  }

 private:
  bool serve(Connection& connection) {
    try {
      return connection.take_turn(service_);
    } catch (const Error&) {
      return false;  // It sent garbage.
    }
  }

  bool accept() {
    std::array<char, 1> byte{};
    std::deque<sys::Fd> sockets;
    if (sys::receive_descriptors(kControlFd, byte, sockets) == 0) return false;
    for (sys::Fd& socket : sockets) {
      Greeting greeting;
      if (::read(socket.get(), &greeting, sizeof greeting) != sizeof greeting) continue;
      const std::string name(greeting.client.data(),
                             ::strnlen(greeting.client.data(), greeting.client.size()));
      // What is still on its way in an earlier connection must not come after the repeats of it.
      connections_.remove_if([&](const Connection& earlier) { return earlier.client().name == name; });
      if (greeting.purpose == Purpose::forget) {
        service_.forget(name);
        continue;
      }
      sys::set_nonblocking(socket.get());
      connections_.emplace_back(std::move(socket), Client{name, greeting.purpose != Purpose::write});
    }
    return true;
  }

  Service& service_;
  std::list<Connection> connections_;
};

}  // namespace

int server_main(std::string_view size_bytes) {
  try {
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    // Large buffers come and go with every request. Returned to the kernel, each would be faulted in anew.
    ::mallopt(M_MMAP_THRESHOLD, 8 << 20);
    ::mallopt(M_TRIM_THRESHOLD, 16 << 20);
    sys::Fd data = sys::open_file(kDataInJail, O_RDONLY | O_DIRECTORY);
    sys::check(::flock(data.get(), LOCK_EX | LOCK_NB), "lock the volume, which another process serves");
    Service service(std::move(data), sys::parse_number<std::uint64_t>(size_bytes).value());
    Server(service).run();
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fputs(error.what(), stderr));
    return 1;
  }
}

}  // namespace paddock::volume
