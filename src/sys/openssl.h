#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "sys/error.h"

// Owners for OpenSSL's objects, and their PEM form.
namespace paddock::sys {

inline void require_openssl(bool succeeded, std::string_view action) {
  if (succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  throw Error(ErrorKind::internal, "cannot {}: {}", action,
              reason != nullptr ? reason : "OpenSSL gives no reason");
}

using Bio = std::unique_ptr<BIO, int (*)(BIO*)>;

inline Bio read_from(std::string_view text) {
  return {BIO_new_mem_buf(text.empty() ? "" : text.data(), static_cast<int>(text.size())), BIO_free};
}

template <class T>
std::shared_ptr<T> read_pem(std::string_view text, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                            void (*free)(T*), std::string_view action) {
  // The empty password keeps OpenSSL from asking for one on the terminal.
  std::shared_ptr<T> object(read(read_from(text).get(), nullptr, nullptr, const_cast<char*>("")), free);
  require_openssl(object != nullptr, action);
  return object;
}

template <class Write>
std::string write_pem(Write write) {
  const Bio sink(BIO_new(BIO_s_mem()), BIO_free);
  require_openssl(sink && write(sink.get()) == 1, "write PEM");
  char* data = nullptr;
  const long size = BIO_get_mem_data(sink.get(), &data);
  return {data, static_cast<std::size_t>(size)};
}

// P-256, which every client takes.
inline std::shared_ptr<EVP_PKEY> make_private_key() {
  std::shared_ptr<EVP_PKEY> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  require_openssl(key != nullptr, "make a key");
  return key;
}

}  // namespace paddock::sys
