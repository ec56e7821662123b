#pragma once

#include "link/connection.h"
#include "link/protocol.h"
#include "sys/duplex.h"

namespace paddock::link {

// A call that carries bytes both ways, as `data` messages and then `end`.
class CallStream final : public sys::Duplex {
 public:
  CallStream(std::shared_ptr<Connection> connection, std::string_view method, std::string_view request)
      : call_(std::move(connection), method, request, Call::Input::streamed) {}

  template <class Reply>
  Task<Reply> reply(Deadline deadline) {
    return await_reply<Reply>(call_, deadline);
  }

  Task<std::size_t> read(std::string& buffer, Deadline deadline) override;
  // All of it is queued before the wait, so a cancelled write is never a partial one.
  Task<> write(std::string_view data, Deadline deadline) override;
  void end_output() override;
  Task<> drain(Deadline deadline) override { return call_.wait_until_closed(deadline); }

 private:
  Call call_;
  bool input_ended_ = false;
};

}  // namespace paddock::link
