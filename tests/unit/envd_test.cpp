#include "api/e2b/envd/connect.h"
#include "http/multipart.h"
#include "model/sandbox.h"
#include "support.h"
#include "sys/ids.h"

namespace paddock::test {
namespace {

using NamedFiles = std::vector<std::pair<std::string, std::string>>;

Task<std::string> next_piece(std::string& rest, std::size_t size) {
  std::string piece = rest.substr(0, size);
  rest.erase(0, size);
  co_return piece;
}

std::function<Task<std::string>()> in_pieces(std::string bytes, std::size_t size) {
  return [rest = std::make_shared<std::string>(std::move(bytes)), size] { return next_piece(*rest, size); };
}

Task<NamedFiles> read_form(std::string body, std::size_t piece) {
  http::MultipartReader reader(R"(multipart/form-data; charset=utf-8; Boundary="-b")",
                               in_pieces(std::move(body), piece));
  for (NamedFiles files;;) {
    const std::optional<http::MultipartReader::Part> part = co_await reader.next_part();
    if (!part) co_return files;
    std::string& content = files.emplace_back(part->filename.value(), "").second;
    for (std::size_t count = 1; count > 0;) {
      const std::string more = co_await reader.read_some();
      content += more;
      count = more.size();
    }
  }
}

TEST(Multipart, ReadsBackAnyFilesInAnyPiecesAndNeverACutBody) {
  expect_always([] {
    // Of the delimiter's own characters, so that near misses are many.
    constexpr std::array kBits{"\r", "\n", "-", "\r\n--", "\r\n---", "x"};
    NamedFiles files;
    std::string body;
    for (std::size_t count = pick(0, 4); count > 0; --count) {
      std::string content;
      for (std::size_t size = pick(0, 20); size > 0; --size) content += kBits.at(pick(0, kBits.size() - 1));
      files.emplace_back("a;b=\"é\"", content);
      body += "---b\r\ncontent-disposition: form-data; name=file; filename=\"a;b=%22é\\\"\"\r\n\r\n" +
              content + "\r\n";
    }
    body += "---b--";
    Loop loop;
    RC_ASSERT(await(loop, read_form(body, pick(1, 50))) == files);
    const std::string cut = body.substr(0, pick(0, body.size() - 1));
    RC_ASSERT(contains(error_of([&] { await(loop, read_form(cut, 7)); }), "ends before"));
  });
}

TEST(ConnectFrames, ReadBackInAnyPieces) {
  expect_always([] {
    std::vector<json::value> messages;
    std::string body;
    for (std::size_t count = pick(0, 5); count > 0; --count) {
      messages.emplace_back(std::string(pick(0, 600), 'x'));
      body += api::e2b::message_frame(json::serialize(messages.back()));
    }
    Loop loop;
    api::e2b::FrameReader reader(in_pieces(body, pick(1, 700)));
    for (const json::value& message : messages) RC_ASSERT(await(loop, reader.next()).value() == message);
    RC_ASSERT(!await(loop, reader.next()).has_value());
  });
}

TEST(SandboxId, IsTheSameInEverySpelling) {
  const std::string id = sys::make_id("sbx_");
  for (const std::string& spelling : {id, model::compact_id(id), "sbx-" + id.substr(4)})
    EXPECT_EQ(model::parse_sandbox_id(spelling), id);
  for (const std::string& other : {id + "0", model::compact_id(id) + "00", id.substr(4), std::string("sbx")})
    EXPECT_EQ(model::parse_sandbox_id(other), std::nullopt);
}

TEST(Lease, EndsOnlyWhatItWouldChange) {
  using enum model::SandboxState;
  const auto ends_in = [](model::IdleAction action, model::SandboxState state) {
    return model::lease_end({.lease = model::Lease{1, action, true, Time()}}, state).has_value();
  };
  for (const auto action : {model::IdleAction::remove, model::IdleAction::suspend}) {
    for (const auto state : {running, paused}) EXPECT_TRUE(ends_in(action, state));
    for (const auto state : {creating, suspended, stopped, deleting}) EXPECT_FALSE(ends_in(action, state));
    // A failed sandbox's disk stays, unless it was to be deleted anyway.
    EXPECT_EQ(ends_in(action, failed), action == model::IdleAction::remove);
  }
}

}  // namespace
}  // namespace paddock::test
