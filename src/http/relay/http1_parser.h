#pragma once

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <boost/url/parse.hpp>

#include "http/relay/leg.h"
#include "sys/text.h"

namespace paddock::http {

// Beast's parser, with the checks that a proxy needs beyond it. Private to this folder.
template <bool IsRequest>
class Http1Parser final : public boost::beast::http::basic_parser<IsRequest> {
 public:
  Http1Parser() {
    this->header_limit(kMaxHeadBytes);
    this->body_limit(UINT64_MAX);
  }

  // Parses the head, or one piece of the body into `piece`. Returns how much that took, which is nothing if
  // it needs more. Afterwards look at `problem`.
  std::size_t advance(std::string_view input) {
    namespace beast = boost::beast;
    piece = {};
    const bool in_head = !this->is_header_done();
    const bool at_last_line = !head.method.empty() && input.starts_with("\r\n");
    if (in_head && IsRequest && !at_last_line) check_lines(input);
    beast::error_code error;
    const std::size_t taken = problem.empty() ? this->put(boost::asio::buffer(input), error) : 0;
    const bool is_endless = error == beast::http::error::need_more && input.size() - taken > kMaxHeadBytes;
    if (is_endless || error == beast::http::error::header_limit) refuse("its headers are too long");
    if (error && error != beast::http::error::need_more) refuse(error.message());
    // Beast's own limit is for each call.
    if (in_head) head_bytes_ += taken;
    if (head_bytes_ > kMaxHeadBytes) refuse("its headers are too long");
    if (in_head) scanned_ -= std::min(scanned_, taken);
    if (in_head && this->is_header_done() && problem.empty()) finish_head();
    return taken;
  }

  Head head;
  Headers trailers;
  std::string_view piece;
  std::string problem;
  bool is_http10 = false;

 private:
  using Text = boost::beast::string_view;
  using Failure = boost::beast::error_code;

  void refuse(std::string_view why) {
    if (problem.empty()) problem = why;
  }

  // Beast joins folded lines, and waits for ever after a bare line feed.
  void check_lines(std::string_view input) {
    for (std::size_t at = input.find('\n', scanned_); at != std::string_view::npos;
         at = input.find('\n', at + 1)) {
      if (at == 0 || input[at - 1] != '\r') return refuse("a line ends without a carriage return");
      if (at + 1 == input.size() || input[at + 1] == '\r') return;
      if (input[at + 1] == ' ' || input[at + 1] == '\t') return refuse("a header is folded");
      scanned_ = at + 1;
    }
  }

  void finish_head() {
    if (lengths_ + encodings_ > 1) refuse("it states its length more than once");
    if (encodings_ > 0 && is_http10) refuse("HTTP/1.0 has no transfer encodings");
    if (const auto length = this->content_length()) head.length = *length;
    head.has_body = !this->is_done();
    bool names_upgrade = false;
    for (const Text option : boost::beast::http::token_list(connection_)) {
      names_upgrade = names_upgrade || sys::equal_in_any_case(option, "upgrade");
      head.headers.remove(option);
    }
    head.websocket = names_upgrade && sys::equal_in_any_case(upgrade_, "websocket") && !is_http10 &&
                     (IsRequest ? head.method == "GET" && !head.has_body : head.status == 101);
    if (!IsRequest) return;
    if (hosts_ != 1) refuse("it needs exactly one Host");
    if (head.target.starts_with('/') || head.method == "CONNECT" ||
        (head.method == "OPTIONS" && head.target == "*"))
      return;
    const auto url = boost::urls::parse_absolute_uri(head.target);
    if (!url || !sys::equal_in_any_case(url->encoded_authority(), head.authority))
      return refuse("its target and its Host differ");
    head.target = (url->encoded_path().empty() ? "/" : "") + std::string(url->encoded_target());
  }

  void on_request_impl(boost::beast::http::verb /*verb*/, Text method, Text target, int version,
                       Failure& /*error*/) override {
    head.method = method;
    head.target = target;
    is_http10 = version == 10;
  }

  void on_response_impl(int status, Text reason, int version, Failure& /*error*/) override {
    if (status < 100) refuse("its status is below 100");
    head.status = status;
    head.reason = reason;
    is_http10 = version == 10;
  }

  void on_field_impl(boost::beast::http::field field, Text name, Text value, Failure& /*error*/) override {
    using enum boost::beast::http::field;
    if (++fields_ > kMaxFields) return refuse("it has too many headers");
    if (head_done_) {
      if (field == content_length || field == transfer_encoding || field == host)
        return refuse("a trailer is about framing or routing");
      if (!is_hop_field(name)) trailers.add(name, value);
    } else if (field == host && IsRequest) {
      ++hosts_;
      head.authority = value;
    } else if (field == content_length) {
      if (++lengths_; !sys::parse_number<std::uint64_t>(value)) refuse("its length is not one number");
      if (!IsRequest) lengths_ = 1;  // Beast has checked that they agree.
    } else if (field == transfer_encoding) {
      if (++encodings_; !sys::equal_in_any_case(value, "chunked"))
        refuse("the only transfer encoding is chunked");
    } else if (field == connection) {
      if (connection_.append(value.data(), value.size()).append(",").size() > 1024)
        refuse("its Connection is too long");
    } else if (field == upgrade) {
      upgrade_ = value;
    } else if (!is_hop_field(name)) {
      head.headers.add(name, value);
    }
  }

  void on_header_impl(Failure& /*error*/) override { head_done_ = true; }
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, Failure& /*error*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, Failure& /*error*/) override {}
  void on_finish_impl(Failure& /*error*/) override {}

  std::size_t on_body_impl(Text body, Failure& /*error*/) override {
    piece = body;
    return body.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t /*remaining*/, Text body, Failure& error) override {
    return on_body_impl(body, error);
  }

  std::string connection_;
  std::string upgrade_;
  std::size_t head_bytes_ = 0;
  std::size_t scanned_ = 0;
  std::size_t fields_ = 0;
  int hosts_ = 0;
  int lengths_ = 0;
  int encodings_ = 0;
  bool head_done_ = false;
};

}  // namespace paddock::http
