class Hone < Formula
  desc "Runs open-weight language models for coding agents"
  homepage "@REPOSITORY@"
  version "@VERSION@"
  license "Apache-2.0"

  on_macos do
    depends_on macos: :ventura

    on_arm do
      url "@RELEASE@/hone-@VERSION@-macos-arm64.tar.gz"
      sha256 "@SHA256_macos-arm64@"
    end
    on_intel do
      url "@RELEASE@/hone-@VERSION@-macos-x86_64.tar.gz"
      sha256 "@SHA256_macos-x86_64@"
    end
  end

  on_linux do
    on_arm do
      url "@RELEASE@/hone-@VERSION@-linux-aarch64.tar.gz"
      sha256 "@SHA256_linux-aarch64@"
    end
    on_intel do
      url "@RELEASE@/hone-@VERSION@-linux-x86_64.tar.gz"
      sha256 "@SHA256_linux-x86_64@"
    end
  end

  def install
    bin.install "bin/hone"
    doc.install Dir["share/doc/hone/*"]
    bash_completion.install "share/bash-completion/completions/hone"
    fish_completion.install "share/fish/vendor_completions.d/hone.fish"
    zsh_completion.install "share/zsh/site-functions/_hone"
  end

  def caveats
    <<~TEXT
      @REMOVAL@
    TEXT
  end

  service do
    run [opt_bin/"hone", "serve"]
    keep_alive crashed: true
    # launchd throttles a job of any other type.
    process_type :interactive
    error_log_path var/"log/hone.log"
  end

  test do
    assert_match version.to_s, shell_output("#{bin}/hone --version")
    assert_equal "[]", shell_output("#{bin}/hone list --json").strip
  end
end
