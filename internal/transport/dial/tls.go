package dial

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/limit"
)

// TLSConfig reads the files of a client's configuration for a server called host. With no CA file it
// trusts the system's authorities.
func TLSConfig(files config.TLS, host string) (*tls.Config, error) {
	secure := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         cmp.Or(files.ServerName, host),
		InsecureSkipVerify: files.InsecureSkipVerify,
	}
	if files.CAFile != "" {
		authorities, err := readCertificates(files.CAFile)
		if err != nil {
			return nil, err
		}
		secure.RootCAs = x509.NewCertPool()
		for _, authority := range authorities {
			secure.RootCAs.AddCert(authority)
		}
	}
	if files.CertFile != "" || files.KeyFile != "" {
		pair, err := readKeyPair(files)
		if err != nil {
			return nil, fault.With(fmt.Errorf("load the certificate %s with the key %s: %w", files.CertFile, files.KeyFile, err),
				"Give a readable PEM certificate and its own unencrypted key.")
		}
		secure.Certificates = []tls.Certificate{pair}
		// Present it even to a server that names other authorities: "unknown CA" tells more than "none sent".
		secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return secure, nil
}

func readKeyPair(files config.TLS) (tls.Certificate, error) {
	certificate, err := limit.ReadFile(files.CertFile, limit.CredentialFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := limit.ReadFile(files.KeyFile, limit.CredentialFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

// Expiry returns, by file name, when the first certificate in the CA file and in the certificate file
// expires. With an error, it still has the file that could be read.
func Expiry(files config.TLS) (map[string]time.Time, error) {
	expiry := map[string]time.Time{}
	var failures error
	for _, file := range []string{files.CAFile, files.CertFile} {
		if file == "" {
			continue
		}
		certificates, err := readCertificates(file)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		first := slices.MinFunc(certificates, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		expiry[file] = first.NotAfter
	}
	return expiry, failures
}

// readCertificates returns at least one certificate. Like crypto/x509's pools it passes over those that
// it cannot parse, which system bundles contain.
func readCertificates(file string) ([]*x509.Certificate, error) {
	content, err := readFile("certificate", file)
	if err != nil {
		return nil, err
	}
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	if len(certificates) == 0 {
		return nil, fault.With(fmt.Errorf("%s holds no certificate", file), "Give a file of PEM certificates.")
	}
	return certificates, nil
}
