# Sourced. `npm_packages OLDEST_NODE PACKAGE...` sets NODE, and installs the packages in
# $packages/node_modules, a temporary folder that goes when the script ends.
npm_packages() {
    local advice="Put Node $1 or later on PATH, or set NODE to its path."
    if ! NODE=$(command -v "${NODE:-node}"); then
        echo "Node was not found. $advice" >&2
        exit 1
    fi
    if [ "$("$NODE" -p 'parseInt(process.versions.node)')" -lt "$1" ]; then
        echo "$NODE is Node $("$NODE" -v), which is too old. $advice" >&2
        exit 1
    fi
    export NODE
    packages=$(mktemp -d)
    trap 'rm -rf "$packages"' EXIT
    PATH="$(dirname "$NODE"):$PATH" npm install --prefix "$packages" --loglevel=error --no-audit \
        --no-fund --ignore-scripts "${@:2}"
}
