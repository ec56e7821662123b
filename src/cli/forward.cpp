// `forward`: a guest's ports on this machine's loopback.
#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "sys/socket.h"

namespace paddock::cli {
namespace {

// As many as a sandbox takes. More wait in the kernel's queue.
constexpr std::size_t kMaxForwarded = 512;

class Forwarder {
 public:
  Forwarder(Context& context, ApiClient& api, const std::string& sandbox_id)
      : loop_(context.loop), api_(api), sandbox_path_(sandbox_path(sandbox_id)), connections_(context.loop) {}

  // Until the sandbox or the key is gone.
  Task<> run(const std::vector<Forward::Ports>& all) {
    co_await api_.get(sandbox_path_);
    std::vector<Task<>> tasks;
    std::string addresses;
    for (const Forward::Ports& ports : all) {
      sys::TcpListener listener = sys::listen_tcp("127.0.0.1", std::to_string(ports.local));
      addresses += listener.address + "\n";
      tasks.push_back(accept_all(sys::Stream(loop_, std::move(listener.socket)), ports.guest));
    }
    print(addresses);
    tasks.push_back(await_final_error());
    co_await sys::finally(sys::together(std::move(tasks)), connections_.stop());
  }

 private:
  Task<> await_final_error() {
    while (!final_error_) co_await failed_.wait(kUntilCancelled);
    std::rethrow_exception(final_error_);
  }

  Task<> accept_all(sys::Stream listener, std::uint16_t port) {
    for (;;) {
      while (connections_.size() >= kMaxForwarded) co_await sys::sleep_until(after(10ms));
      sys::Fd client = co_await sys::accept(listener);
      connections_.spawn(serve(sys::Stream(loop_, std::move(client)), port));
    }
  }

  Task<> serve(sys::Stream client, std::uint16_t port) {
    // Closing resets the connection unless it has run to its end, so a stream that was cut never looks whole.
    sys::set_option(client.fd(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
    const std::unique_ptr<http::Client> tunnel = co_await connect(port);
    if (!tunnel) co_return;
    http::Upgraded guest = tunnel->take_over();
    try {
      co_await sys::splice(guest.peer, std::move(guest.early), client);
    } catch (const Error&) {
      co_return;  // One end has left.
    }
    sys::set_option(client.fd(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 0, .l_linger = 0});
  }

  // Null if it fails.
  Task<std::unique_ptr<http::Client>> connect(std::uint16_t port) {
    http::ClientRequest request =
        api_.request("POST", fmt::format("{}/ports/{}/connect", sandbox_path_, port));
    request.headers.add("connection", "upgrade");
    request.headers.add("upgrade", "tcp");
    try {
      std::unique_ptr<http::Client> tunnel = co_await api_.open_connection(dialers_);
      co_await expect(*tunnel, std::move(request), 101);
      co_return tunnel;
    } catch (const Error& error) {
      if (const std::string_view code = error.detail("code");
          code == "not_found" || code == "unauthorized" || code == "forbidden") {
        final_error_ = std::current_exception();
        failed_.notify();
      } else {
        tell(error.what());
      }
    }
    co_return nullptr;
  }

  Loop& loop_;
  ApiClient& api_;
  std::string sandbox_path_;
  sys::Workers dialers_{4};
  std::exception_ptr final_error_;
  sys::Event failed_;
  sys::TaskGroup connections_;
};

}  // namespace

Task<int> execute(Context& context, Forward options) {
  ApiClient api(context.loop, require_server(context.paths));
  Forwarder forwarder(context, api, options.id);
  co_return co_await interruptibly(context, forwarder.run(options.ports));
}

}  // namespace paddock::cli
