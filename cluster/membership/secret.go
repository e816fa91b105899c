package membership

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"time"
)

// MinSecret is the fewest characters in a secret, beyond loopback.
const MinSecret = 16

const certificateName = "troupe"

// credentials derives the gossip key and a TLS identity from the secret. Every node makes the same
// certificate and trusts only that one, so both ends prove that they know the secret and nothing expires.
func credentials(secret string) (gossipKey []byte, config *tls.Config, err error) {
	// The fixed part makes a key of the empty secret too, which loopback allows.
	keys, err := hkdf.Key(sha256.New, []byte("troupe cluster secret "+secret), nil, "gossip, tls", 32+ed25519.SeedSize)
	if err != nil {
		return nil, nil, err
	}
	private := ed25519.NewKeyFromSeed(keys[32:])
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), DNSNames: []string{certificateName}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	encoded, makeErr := x509.CreateCertificate(nil, template, template, private.Public(), private) // Ed25519 needs no randomness
	certificate, err := x509.ParseCertificate(encoded)
	if err = errors.Join(makeErr, err); err != nil {
		return nil, nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	return keys[:32], &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: private}}, MinVersion: tls.VersionTLS13,
		RootCAs: trusted, ServerName: certificateName, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}
