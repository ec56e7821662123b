#include "link/connection.h"

#include "link/protocol.h"

namespace paddock::link {
namespace {

// Bounds what a guest that never answers can make the host hold.
constexpr std::size_t kMaxCalls = 1024;
constexpr std::size_t kMaxUnsentInput = 256 * kKiB;

}  // namespace

Task<> Connection::run(sys::Stream transport) {
  transport_.emplace(std::move(transport));
  write_blocked_ = false;
  endpoint_.attach();
  flush();
  std::exception_ptr error;
  try {
    co_await sys::race(read_transport(), write_transport());
  } catch (...) {
    error = std::current_exception();
  }
  transport_.reset();
  if (error) std::rethrow_exception(error);
}

Task<> Connection::read_transport() {
  for (std::string bytes;; bytes.clear()) {
    const std::size_t count = co_await transport_->read(bytes, kUntilCancelled);
    if (count == 0) co_return;
    endpoint_.feed(bytes);
    flush();
  }
}

Task<> Connection::write_transport() {
  while (!violation_) {
    if (write_blocked_) {
      co_await transport_->writable(kUntilCancelled);
      write_blocked_ = false;
      flush();
    } else {
      co_await writer_needed_.wait(kUntilCancelled);
    }
  }
  throw Error(*violation_);
}

void Connection::flush() {
  if (!transport_ || violation_) return;
  try {
    for (auto bytes = endpoint_.output(); !bytes.empty() && !write_blocked_; bytes = endpoint_.output()) {
      const auto count = sys::try_write(transport_->fd(), bytes);
      if (!count) return;  // The reader is about to see the end.
      endpoint_.wrote(*count);
      write_blocked_ = *count < bytes.size();
      if (write_blocked_) writer_needed_.notify();
    }
  } catch (const Error& error) {
    report_violation(error);
  }
}

void Connection::report_violation(const Error& error) {
  if (!violation_) violation_ = Error(ErrorKind::protocol, "{}", error.what());
  writer_needed_.notify();
}

void Connection::close(const Error& reason) {
  if (!closed_) closed_ = reason;
  endpoint_.close_channels();
}

Call::Call(std::shared_ptr<Connection> connection, std::string_view method, std::string_view request,
           Input input)
    : connection_(std::move(connection)) {
  if (connection_->closed_) throw Error(*connection_->closed_);
  if (connection_->endpoint_.open_channels() >= kMaxCalls) {
    throw Error(ErrorKind::rate_limited, "the sandbox already has {} requests in progress", kMaxCalls);
  }
  channel_ = connection_->endpoint_.open(method);
  channel_->on_change = [this] { changed_.notify(); };
  channel_->send(MessageType::request, request);
  if (input == Input::none) channel_->finish();
  connection_->flush();
}

Call::~Call() {
  channel_->on_change = nullptr;
  channel_->cancel();
  connection_->flush();
}

Task<std::optional<Message>> Call::receive(Deadline deadline) {
  // A window full of tiny messages must not keep the loop to itself.
  if (++received_ % 64 == 0) co_await sys::yield();
  for (;;) {
    auto message = decode([this] { return channel_->receive(); });
    connection_->flush();
    if (message && message->type == MessageType::error) {
      throw decode([&] { return decode_error(message->payload); });
    }
    if (message) co_return message;
    if (connection_->closed_) throw Error(*connection_->closed_);
    if (channel_->closed() || channel_->peer_finished())
      throw Error(ErrorKind::unavailable, "the guest dropped the request");
    const bool changed = co_await changed_.wait(deadline);
    if (!changed) co_return std::nullopt;
  }
}

void Call::send(MessageType type, std::string_view payload) {
  channel_->send(type, payload);
  connection_->flush();
}

Task<> Call::wait_for_room(Deadline deadline) {
  while (channel_->unsent() > kMaxUnsentInput && !channel_->peer_finished())
    co_await changed_.wait_for("the guest to read", deadline);
  if (connection_->closed_) throw Error(*connection_->closed_);
  if (channel_->closed() || channel_->peer_finished())
    throw Error(ErrorKind::unavailable, "the guest takes no more input").with("reason", "input_refused");
}

void Call::finish() {
  channel_->finish();
  connection_->flush();
}

Task<> Call::wait_until_closed(Deadline deadline) {
  while (!channel_->closed() && !channel_->peer_finished())
    co_await changed_.wait_for("the guest to read", deadline);
}

Error no_answer() { return {ErrorKind::timed_out, "the guest did not answer in time"}; }

Error Call::violation(const Error& cause) {
  connection_->report_violation(cause);
  return {ErrorKind::protocol, "the guest sent garbage: {}", cause.what()};
}

}  // namespace paddock::link
