# Installs packages that are missing. Call these from the top of the checkout.

# from_debian PACKAGE...
from_debian() {
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# from_conda NAME [micromamba's arguments]: into build/tools/NAME.
from_conda() {
  [[ -f build/tools/$1/conda-meta/history ]] ||
    micromamba create --yes --quiet --override-channels -c conda-forge --prefix "$PWD/build/tools/$1" "${@:2}"
}
