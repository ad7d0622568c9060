# shellcheck shell=bash
# Sourced by the project's scripts: installs what they need on Debian or Ubuntu.

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

has_apt() { command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; }

# install_packages NAME...: says which of these Debian packages are missing, and installs them.
install_packages() {
  has_apt || die "this needs Debian or Ubuntu, for the packages $*"
  local name missing=() as_root=()
  for name; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing the missing packages: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || echo "Some package lists are out of date; trying with the others." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >/dev/null ||
    die "could not install ${missing[*]}"
}

# conda_prefix NAME SPEC...: prints the folder that holds those packages of conda-forge, which it installs once.
conda_prefix() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/trainkern/$1 tool
  if [[ ! -f $prefix/.complete ]]; then
    tool=$(command -v micromamba mamba conda | head -n 1)
    [[ -n $tool ]] || die "install micromamba or conda first, for $2 from conda-forge"
    "$tool" create -y -q -p "$prefix" --override-channels -c conda-forge "${@:2}" >&2 || die "could not install $2"
    touch "$prefix/.complete"
  fi
  echo "$prefix"
}

# The build on OpenMP, whose threads the benchmark sets.
onednn_prefix() {
  if [[ -n ${dnnl_ROOT:-} ]]; then echo "$dnnl_ROOT"; else conda_prefix onednn 'onednn=3.*=omp*'; fi
}

# python_environment NAME REQUIREMENTS: prints the bin folder of a virtual environment with those packages.
python_environment() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/trainkern/$1
  if ! cmp -s "$2" "$prefix/requirements.txt"; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv >&2
    { python3 -m venv "$prefix" && "$prefix/bin/pip" install -q --disable-pip-version-check -r "$2"; } >&2 ||
      die "could not install $2"
    cp "$2" "$prefix/requirements.txt"
  fi
  echo "$prefix/bin"
}

# The interpreter that PYTHON names, or else one with PyTorch from PyPI.
torch_python() {
  echo "${PYTHON:-$(python_environment torch "$(dirname "${BASH_SOURCE[0]}")/../bench/peers/requirements.txt")/python}"
}
