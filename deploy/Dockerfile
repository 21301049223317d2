# The image of every pacecar service in docker-compose.yml. Build it from the repository's root.
# torch's wheels bring CUDA's libraries and Docker mounts the driver, so plain Python is enough.
FROM python:3.11.13-slim-bookworm

# A package index to take torch from, such as the one of its CPU build. The default has CUDA.
ARG TORCH_INDEX=""

ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /opt/pacecar

# The dependencies come first, so that a change to the source does not download them again.
COPY pyproject.toml requirements.lock ./
RUN python -m venv /opt/venv \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >/tmp/needed \
    && if [ -n "$TORCH_INDEX" ]; then pip install -c requirements.lock --no-deps --index-url "$TORCH_INDEX" torch; fi \
    && pip install -c requirements.lock -r /tmp/needed

COPY . .
RUN pip install -c requirements.lock '.[cluster]' && rm -r build

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 1000 --create-home pacecar \
    && install -d -o pacecar -g pacecar /runs /secrets/ray /secrets/redis /secrets/grafana
USER 1000:1000
WORKDIR /runs

# Without this file, Ray's head asks cloud metadata addresses which cloud it is on.
RUN echo '{}' >/home/pacecar/ray_bootstrap_config.yaml

CMD ["pacecar", "--help"]
