#pragma once

#include <memory>
#include <optional>

#include "guest/poller.h"
#include "link/channel.h"
#include "model/process.h"

namespace paddock::guest {

// A process's stdin. It takes one write at a time, and answers when the pipe has accepted all of it.
class InputPipe {
 public:
  // Without a pipe, every write is refused.
  explicit InputPipe(Poller& poller) : poller_(poller) {}
  InputPipe(const InputPipe&) = delete;
  InputPipe& operator=(const InputPipe&) = delete;
  ~InputPipe() { close(); }

  void open(sys::Fd pipe);
  void write(std::shared_ptr<link::Channel> caller, const model::InputRequest& request, std::string data);
  void close();

 private:
  void pump();

  Poller& poller_;
  std::optional<Watch> pipe_;
  std::uint64_t written_ = 0;
  std::shared_ptr<link::Channel> caller_;
  std::string data_;
  std::string_view unwritten_;
  bool close_after_ = false;
};

}  // namespace paddock::guest
