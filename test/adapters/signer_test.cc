// SPDX-License-Identifier: MIT
// The OpenSSL example: keys stay in their tenants, and OpenSSL's shared state stays out.
#include "host_scan.h"
#include "signer.h"
#include "support/harness.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <random>
#include <sys/mman.h>
#include <thread>
#include <xpfo/fault.h>
#include <xpfo/hooks.h>

namespace
{

class File
{
public:
	explicit File(const std::string &text = "") { append(text); }
	File(const File &) = delete;
	~File() { close(fd); }

	void append(const std::string &text) const { EXPECT_EQ(write(fd, text.data(), text.size()), std::ssize(text)); }

	int rewound() const { return lseek(fd, 0, SEEK_SET) == 0 ? fd : -1; }

	std::string text() const
	{
		std::string all(lseek(fd, 0, SEEK_END), '?');
		EXPECT_EQ(pread(fd, all.data(), all.size(), 0), std::ssize(all));
		return all;
	}

	const int fd = memfd_create("key", MFD_CLOEXEC);
};

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

Bio bio_of(int fd)
{
	return {BIO_new_fd(fd, BIO_NOCLOSE), BIO_free};
}

enum class Format {
	pkcs8,
	traditional,
	encrypted_pkcs8,
	encrypted_traditional
};

// A new key, made in a child: this process never holds its secret, and its OpenSSL has never met the type.
class KeyFile
{
public:
	explicit KeyFile(const std::string &type, Format format = Format::pkcs8)
	{
		EXPECT_EQ(status_of_fork([&] { generate(type, format); }), 0);
	}

	// Pieces of the private numbers in both byte orders, and of the file.
	std::vector<Masked> secrets() const
	{
		const std::string all = pieces.text();
		std::vector<Masked> result;
		for (size_t at = 0; at < all.size(); at += piece)
			result.push_back(all.substr(at, piece));
		return result;
	}

	bool verifies(const std::string &message, const std::string &signature) const
	{
		const Key key(PEM_read_bio_PUBKEY(bio_of(public_pem.rewound()).get(), nullptr, nullptr, nullptr),
		              EVP_PKEY_free);
		EVP_MD_CTX *context = EVP_MD_CTX_new();
		const bool good =
			EVP_DigestVerifyInit_ex(context, nullptr, nullptr, nullptr, nullptr, key.get(), nullptr) == 1 &&
			EVP_DigestVerify(context, bytes(signature), signature.size(), bytes(message), message.size()) ==
				1;
		EVP_MD_CTX_free(context);
		return good;
	}

	File pem;

private:
	static const unsigned char *bytes(const std::string &text)
	{
		return reinterpret_cast<const unsigned char *>(text.data());
	}

	void generate(const std::string &type, Format format) const
	{
		const bool curve = type.starts_with("P-") || type.starts_with("secp");
		EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(nullptr, curve ? "EC" : type.c_str(), nullptr);
		EVP_PKEY *key = nullptr;
		ASSERT_EQ(EVP_PKEY_keygen_init(context), 1);
		if (curve)
			EVP_PKEY_CTX_set_group_name(context, type.c_str());
		if (type.starts_with("RSA"))
			EVP_PKEY_CTX_set_rsa_keygen_bits(context, 1024);
		ASSERT_EQ(EVP_PKEY_generate(context, &key), 1);

		const bool traditional = format == Format::traditional || format == Format::encrypted_traditional;
		const auto save = traditional ? PEM_write_bio_PrivateKey_traditional : PEM_write_bio_PrivateKey;
		const EVP_CIPHER *cipher = format >= Format::encrypted_pkcs8 ? EVP_aes_128_cbc() : nullptr;
		ASSERT_EQ(save(bio_of(pem.fd).get(), key, cipher, bytes("word"), 4, nullptr, nullptr), 1);
		ASSERT_EQ(PEM_write_bio_PUBKEY(bio_of(public_pem.fd).get(), key), 1);

		note_secrets(key);
	}

	void note_secrets(const EVP_PKEY *key) const
	{
		for (const char *name : {OSSL_PKEY_PARAM_PRIV_KEY, OSSL_PKEY_PARAM_RSA_D, OSSL_PKEY_PARAM_RSA_FACTOR1,
		                         OSSL_PKEY_PARAM_RSA_FACTOR2}) {
			unsigned char raw[512];
			size_t len = 0;
			BIGNUM *number = nullptr;
			if (EVP_PKEY_get_bn_param(key, name, &number) == 1)
				len = BN_bn2bin(number, raw);
			else if (EVP_PKEY_get_octet_string_param(key, name, raw, sizeof(raw), &len) != 1 || len == 0)
				continue;

			// From both ends, since free() overwrites the start of a block.
			for (const size_t at : {size_t{0}, len - piece}) {
				const Masked part = toggle_mask({raw + at, raw + at + piece});
				pieces.append(part + Masked(part.rbegin(), part.rend()));
			}
		}
		// The end of the first line of Base64 is inside the secret, or for RSA the modulus.
		const std::string text = pem.text();
		pieces.append(toggle_mask(text.substr(text.find('\n') + 65 - piece, piece)));
	}

	static constexpr size_t piece = 8;
	File public_pem, pieces;
};

std::string sign(xpfo_tenant *tenant, EVP_PKEY *key, const std::string &message)
{
	unsigned char signature[512];
	size_t len = sizeof(signature);
	return signer_sign(tenant, key, message.data(), message.size(), signature, &len)
	               ? std::string(signature, signature + len)
	               : "";
}

class Signer : public PoolTest
{
protected:
	void SetUp() override
	{
		static const bool hooked = signer_init();
		ASSERT_TRUE(hooked);
		PoolTest::SetUp();
	}

	// Whatever the file holds, and whether or not it works, OpenSSL must keep nothing in the tenant.
	static bool signs_with(xpfo_tenant *tenant, const File &file)
	{
		EVP_PKEY *key = signer_load(tenant, file.rewound());
		const bool works = key && !sign(tenant, key, "message").empty();
		EXPECT_TRUE(signer_free(tenant, key));
		EXPECT_EQ(stats_of(tenant).heap_bytes, 0U);
		return works;
	}
};

TEST_F(Signer, NoTypeOfKeyLeavesSharedStateInATenant)
{
	IN_OWN_PROCESS();
	xpfo_tenant *tenant = make_tenant();
	for (const char *type : {"ED25519", "ED448", "RSA", "RSA-PSS", "P-256", "P-384", "secp256k1", "SM2"})
		EXPECT_TRUE(signs_with(tenant, KeyFile(type).pem)) << type;
	for (const char *type : {"RSA", "P-521"})
		EXPECT_TRUE(signs_with(tenant, KeyFile(type, Format::traditional).pem)) << type;

	EXPECT_FALSE(signs_with(tenant, KeyFile("X25519").pem));
	EXPECT_FALSE(signs_with(tenant, KeyFile("P-256", Format::encrypted_pkcs8).pem));
	EXPECT_FALSE(signs_with(tenant, KeyFile("P-256", Format::encrypted_traditional).pem));
	EXPECT_FALSE(signs_with(tenant, File("")));
	EXPECT_FALSE(signs_with(tenant, File(std::string(MiB, 'A'))));
}

TEST_F(Signer, NorDoesADamagedKeyOrAFullTenant)
{
	IN_OWN_PROCESS();
	std::mt19937 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): repeatable
	xpfo_tenant *tenants[] = {make_tenant(), make_tenant()};
	int refused = 0;

	for (const char *type : {"P-256", "ED25519", "RSA"}) {
		const KeyFile good(type);
		for (int i = 0; i < 20; i++) {
			std::string text = good.pem.text();
			text[random() % 80] = static_cast<char>('A' + random() % 26);
			refused += !signs_with(tenants[i % 2], File(text));
		}
		for (size_t cap = 32 * KiB; !signs_with(make_tenant("small", cap), good.pem); cap += 4 * page)
			ASSERT_LT(cap, 8 * MiB);
	}
	EXPECT_GT(refused, 10);
}

TEST_F(Signer, ThreadsShareKeysAndExitAfterErrors)
{
	const KeyFile files[] = {KeyFile("RSA"), KeyFile("P-256"), KeyFile("ED25519")};
	xpfo_tenant *tenants[3];
	EVP_PKEY *keys[3];
	std::string signatures[4][3];
	for (int i = 0; i < 3; i++) {
		tenants[i] = make_tenant(nullptr, 0, XPFO_TENANT_WIPE);
		keys[i] = signer_load(tenants[i], files[i].pem.rewound());
		ASSERT_EQ(xpfo_owner(keys[i]), tenants[i]);
	}

	const auto work = [&](int thread) {
		for (int turn = thread; turn < thread + 6; turn++) {
			const int i = turn % 3;
			signatures[thread][i] = sign(tenants[i], keys[i], "message");
			EXPECT_EQ(signer_load(tenants[i], File("malformed").rewound()), nullptr);
			EXPECT_NE(ERR_peek_error(), 0U) << "the reason can be read outside";
		}
	};
	{
		const std::jthread a(work, 0), b(work, 1), c(work, 2), d(work, 3);
	}

	for (int i = 0; i < 3; i++) {
		for (const auto &made : signatures)
			EXPECT_TRUE(files[i].verifies("message", made[i]));
		EXPECT_FALSE(files[i].verifies("another", signatures[0][i]));
		EXPECT_TRUE(signer_free(tenants[i], keys[i]));
		EXPECT_EQ(stats_of(tenants[i]).heap_bytes, 0U);
	}
}

TEST_F(Signer, TheProcessExitsWithKeysLoadedAndAnErrorPending)
{
	const auto run = [&] {
		xpfo_tenant *tenant = make_tenant();
		EVP_PKEY *key = signer_load(tenant, KeyFile("P-256").pem.rewound());
		exit(sign(tenant, key, "message").empty() || signer_load(tenant, File("malformed").rewound()));
	};
	EXPECT_EXIT(run(), testing::ExitedWithCode(0), "^$");
}

TEST_F(Signer, KeyBytesAreNowhereButInTheirTenant)
{
	SKIP_UNLESS(xpfo_policy_exposure(opts.policy) != XPFO_EXPOSURE_UNBOUNDED, "the host view keeps every frame");
	xpfo_tenant *tenant = make_tenant("alice"), *neighbour = make_tenant("bob");

	for (const char *type : {"P-256", "ED25519", "RSA"}) {
		SCOPED_TRACE(type);
		const KeyFile file(type);
		const std::vector<Masked> secrets = file.secrets();
		const auto found_from = [&](xpfo_tenant *viewer) {
			must(xpfo_sync(pool));
			const Inside inside(viewer);
			return find_in_host_memory(secrets);
		};

		// On a thread that then sleeps, so that its stack stays as OpenSSL left it.
		Actor worker;
		EVP_PKEY *key = nullptr;
		worker.run([&] { key = signer_load(tenant, file.pem.rewound()); });
		EXPECT_EQ(found_from(neighbour), "");
		worker.run([&] { EXPECT_NE(sign(tenant, key, "message"), ""); });
		EXPECT_EQ(found_from(neighbour), "");

		EXPECT_NE(found_from(tenant), "") << "the scan misses a key that is there";
		EXPECT_TRUE(signer_free(tenant, key));
	}
}

TEST_F(Signer, WithoutATenantTheScanFindsTheKey)
{
	const KeyFile file("P-256");
	const Key key(PEM_read_bio_PrivateKey(bio_of(file.pem.rewound()).get(), nullptr, nullptr, nullptr),
	              EVP_PKEY_free);
	EXPECT_NE(find_in_host_memory(file.secrets()), "");
}

TEST_F(Signer, TheScanDoesNotFindWhatItUnmasksItself)
{
	const std::vector<Masked> secrets = KeyFile("P-256").secrets();
	// Whichever gap the scan's own memory comes from, the pages around it hold a masked secret.
	std::vector<Masked> heap(64);
	for (Masked &block : heap)
		while (block.size() < 2 * page)
			block += secrets[0];
	for (size_t i = 1; i < heap.size(); i += 2)
		Masked().swap(heap[i]);

	for (int scan = 0; scan < 2; scan++)
		EXPECT_EQ(find_in_host_memory(secrets), "");
}

TEST_F(Signer, TheProgramSignsWithGoodKeysAndNamesBadOnes)
{
	const KeyFile good("ED25519");
	const File bad("malformed"), out, err;
	const auto path = [](const File &file) { return "/proc/self/fd/" + std::to_string(dup(file.fd)); };
	const auto run = [&] {
		dup2(out.fd, STDOUT_FILENO);
		dup2(err.fd, STDERR_FILENO);
		execl(SIGN_PROGRAM, "sign", "message", path(bad).c_str(), path(good.pem).c_str(), nullptr);
	};
	EXPECT_EQ(status_of_fork(run), W_EXITCODE(1, 0));
	EXPECT_THAT(err.text(), testing::ContainsRegex("^/proc/self/fd/[0-9]+: cannot load"));

	long len = 0;
	unsigned char *signature = OPENSSL_hexstr2buf(out.text().substr(0, out.text().find(' ')).c_str(), &len);
	EXPECT_TRUE(good.verifies("message", std::string(signature, signature + len)));
	OPENSSL_free(signature);
}

// The hooks alone, with a warm-up for a cure.
using WarmedUpOpenSsl = PoolTest;

TEST_F(WarmedUpOpenSsl, FaultsAfterAMalformedKeyAndTheReportNamesBothTenants)
{
	const auto parse = [](const File &file) {
		EVP_PKEY_free(PEM_read_bio_PrivateKey(bio_of(file.rewound()).get(), nullptr, nullptr, nullptr));
	};
	const auto run = [&] {
		CRYPTO_set_mem_functions(
			[](size_t size, const char *, int) { return xpfo_hook_malloc(size); },
			[](void *ptr, size_t size, const char *, int) { return xpfo_hook_realloc(ptr, size); },
			[](void *ptr, const char *, int) { xpfo_hook_free(ptr); });
		must(xpfo_fault_handler_install());
		parse(KeyFile("P-256").pem);
		parse(File("malformed"));
		ERR_clear_error();

		must(xpfo_switch(make_tenant("alice")));
		parse(File("malformed"));
		must(xpfo_switch(make_tenant("bob")));
		ERR_print_errors_fp(stdout);
	};
	EXPECT_FAULT(run(), "xpfo: .*alice.*bob|xpfo: .*bob.*alice");
}

} // namespace
