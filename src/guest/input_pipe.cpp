#include "guest/input_pipe.h"

#include "link/protocol.h"

namespace paddock::guest {
namespace {

Error stdin_closed() {
  return Error(ErrorKind::conflict, "the process's stdin is closed").with("reason", "stdin_closed");
}

}  // namespace

void InputPipe::open(sys::Fd pipe) {
  sys::set_nonblocking(pipe.get());
  pipe_.emplace(poller_, std::move(pipe), EPOLLOUT | EPOLLET, [this] { pump(); });
}

void InputPipe::write(std::shared_ptr<link::Channel> caller, const model::InputRequest& request,
                      std::string data) {
  if (caller_ && !caller_->closed())
    throw Error(ErrorKind::busy, "another write to this stdin is in progress");
  const std::uint64_t offset = request.offset.value_or(written_);
  if (offset > written_) {
    throw Error(ErrorKind::conflict, "the input has reached offset {}, not {}", written_, offset);
  }
  data_ = std::move(data);
  unwritten_ = std::string_view(data_).substr(std::min<std::uint64_t>(written_ - offset, data_.size()));
  close_after_ = request.close;
  caller_ = std::move(caller);
  pump();
}

void InputPipe::pump() {
  if (!caller_ || caller_->closed()) return;
  while (!unwritten_.empty()) {
    const ssize_t count = pipe_ ? ::write(pipe_->fd(), unwritten_.data(), unwritten_.size()) : -1;
    if (count < 0 && pipe_ && errno == EAGAIN) return;
    if (count < 0) {
      close();
      return;
    }
    written_ += count;
    unwritten_.remove_prefix(count);
  }
  link::send_reply(*std::exchange(caller_, nullptr), link::Nothing{});
  std::string().swap(data_);
  if (close_after_) close();
}

void InputPipe::close() {
  pipe_.reset();
  if (caller_) link::send_error(*std::exchange(caller_, nullptr), stdin_closed());
}

}  // namespace paddock::guest
