"""The TOML file that lists services, and the script that carries out their plan."""
