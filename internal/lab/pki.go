package lab

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// PKI is a certificate authority in a directory.
type PKI struct {
	CAFile    string
	CAKeyFile string
}

// KeyPair names the PEM files of a certificate.
type KeyPair struct {
	CertFile string
	KeyFile  string
}

// Certificate describes a certificate for both clients and servers.
type Certificate struct {
	Name     string    // the common name
	Hosts    []string  // names and IP addresses; by default localhost and 127.0.0.1
	NotAfter time.Time // by default a month from now
}

// NewPKI makes a certificate authority, until t ends.
func NewPKI(t T) PKI {
	t.Helper()
	return newPKI(t, TempDir(t))
}

func newPKI(t T, dir string) PKI {
	t.Helper()
	ca := template(Certificate{Name: "lab CA " + rand.Text()[:6]})
	ca.IsCA, ca.BasicConstraintsValid, ca.KeyUsage = true, true, x509.KeyUsageCertSign
	files := sign(t, dir, ca, nil)
	return PKI{CAFile: files.CertFile, CAKeyFile: files.KeyFile}
}

// Issue signs a certificate and writes it to new files.
func (p PKI) Issue(t T, certificate Certificate) KeyPair {
	t.Helper()
	ca, err := tls.LoadX509KeyPair(p.CAFile, p.CAKeyFile)
	Must(t, err)
	leaf := template(certificate)
	leaf.KeyUsage = x509.KeyUsageDigitalSignature
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	if certificate.Hosts == nil {
		certificate.Hosts = []string{"localhost", "127.0.0.1"}
	}
	for _, host := range certificate.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	return sign(t, filepath.Dir(p.CAFile), leaf, &ca)
}

func template(certificate Certificate) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: certificate.Name},
		NotBefore: time.Now().AddDate(-1, 0, 0),
		NotAfter:  cmp.Or(certificate.NotAfter, time.Now().AddDate(0, 1, 0)),
	}
}

// sign makes a certificate that signs itself if ca is nil.
func sign(t T, dir string, certificate *x509.Certificate, ca *tls.Certificate) KeyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	parent, parentKey := certificate, crypto.PrivateKey(key)
	if ca != nil {
		parent, parentKey = ca.Leaf, ca.PrivateKey
	}
	certDER, err := x509.CreateCertificate(rand.Reader, certificate, parent, key.Public(), parentKey)
	Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)

	base := filepath.Join(dir, rand.Text()[:10])
	files := KeyPair{CertFile: base + ".pem", KeyFile: base + ".key"}
	Must(t, os.WriteFile(files.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	Must(t, os.WriteFile(files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return files
}
